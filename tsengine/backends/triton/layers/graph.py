"""The stages of a program, built and laid out."""

from functools import cached_property
from itertools import accumulate
from typing import Self

import triton.language as tl

from tsengine.backends.passes import Program
from tsengine.backends.passes.stream import leads
from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.layers.base import Layer, implementation
from tsengine.backends.triton.tile import Layout, Matrix, Slot, Tile, Tiling
from tsengine.backends.triton.tile.layout import Usage
from tsengine.backends.triton.tile.tiling import with_register
from tsengine.layers import Graph


@constant
class DeviceGraph(Constant):
    """A state is a tuple of its layers' parts, each [units, lanes].

    A pass that is `ahead` of the next output by some steps or chunks runs only the layers that
    the output depends on: those whose lead is at least as long.
    """

    tiling: Tiling
    x: Slot
    y: Slot
    layers: tuple[Layer, ...]
    leads: tuple[int, ...]
    preloaded: tuple[Matrix, ...]
    tables: bytes
    gradients: Slot  # those of all the layers' outputs, as one run of rows

    @classmethod
    def build(cls, program: Program, x: Slot, layout: Layout) -> Self:
        graph, others = program.graph, layout.gradient_rows
        slots, built = [x], {}
        for stage, usage in zip(graph.stages[1:], _usages(program, x, layout)[1:], strict=True):
            layout.start_stage(usage)
            inputs = [slots[source] for source in stage.sources]
            if _is_identity(graph, usage.position):
                slots.append(inputs[0])
            elif isinstance(layer := implementation(stage).build(stage, inputs, layout), Slot):
                slots.append(layer)
            else:
                built[usage.position] = layer
                slots.append(layer.y)
        found = leads(graph, carry=program.stateful or layout.chunked)
        gradients = Slot(layout.tiling, layout.gradient_rows - others, 1, -layout.gradient_rows, 1)
        layers = tuple(built.values()), tuple(found[position] for position in built)
        constants = tuple(layout.preloaded.values()), layout.tables
        return cls(layout.tiling, x, slots[-1], *layers, *constants, gradients)

    @cached_property
    def state(self) -> tuple[Slot, ...]:
        return tuple(part for layer in self.layers for part in layer.state)

    @cached_property
    def parts_before(self) -> tuple[int, ...]:
        return (0, *accumulate(len(layer.state) for layer in self.layers))

    @device
    def preload(self, models: tl.tensor) -> tl.tuple:
        preloaded: tl.tuple = ()
        for index in tl.static_range(len(self.preloaded)):
            preloaded += (self.preloaded[index].preload(models),)
        return preloaded

    @device
    def zero_state(self) -> tl.tuple:
        state: tl.tuple = ()
        for part in tl.static_range(len(self.state)):
            state += (self.state[part].zeros(),)
        return state

    @device
    def forward(self, tile: Tile, state: tl.tuple, ahead: tl.tensor = 0) -> tl.tuple:
        """The tile with its registers, from which `y` can be read, and the final state."""
        final: tl.tuple = ()
        for i in tl.static_range(len(self.layers)):
            if self.parts_before[i] < self.parts_before[i + 1]:
                own = state[self.parts_before[i] : self.parts_before[i + 1]]
                if ahead <= self.leads[i]:
                    own = self.layers[i].forward_stateful(tile, own)
                y, final = own[0], final + own
            elif self.layers[i].y.stored:
                if ahead <= self.leads[i]:
                    self.layers[i].forward(tile)
            else:
                y = self.layers[i].y.zeros()
                if ahead <= self.leads[i]:
                    y = self.layers[i].forward(tile)
            if not self.layers[i].y.stored:
                tile = with_register(tile, y)
        return tile, final

    @device
    def backward(self, tile: Tile, dfinal: tl.tuple, ahead: tl.tensor = 0) -> tl.tuple:
        """Follows `forward`, once `gradients` are cleared and that of `y` is added. Returns the
        gradient of the initial state."""
        dstate: tl.tuple = ()
        for i in tl.static_range(len(self.layers) - 1, -1, -1):
            if self.parts_before[i] < self.parts_before[i + 1]:
                own = dfinal[self.parts_before[i] : self.parts_before[i + 1]]
                if self.layers[i].y.gradient is not None:
                    own = self.layers[i].backward_stateful(tile, own)
                dstate = own + dstate
            elif self.layers[i].y.gradient is not None and ahead <= self.leads[i]:
                self.layers[i].backward(tile)
        return dstate


def _is_identity(graph: Graph, position: int) -> bool:
    stage = graph.stages[position]
    return stage.is_view and len(stage.sources) == 1 and stage.output[:2] == stage.input[:2]


def _usages(program: Program, x: Slot, layout: Layout) -> list[Usage]:
    graph, loaded = program.graph, set[int]()
    for position, stage in reversed(list(enumerate(graph.stages))[1:]):
        if _is_identity(graph, position):
            loads = position in loaded
        else:
            loads = not implementation(stage).takes_registers(stage, layout.tiling)
        loaded.update(stage.sources if loads else ())
    with_grad = _requiring_grad(program, x) if layout.backward else set()
    readers = enumerate(graph.last_readers())
    return [Usage(i, last, i in loaded, i in with_grad) for i, last in readers]


def _requiring_grad(program: Program, x: Slot) -> set[int]:
    """The stages on a differentiable path from the input, a weight or the state to a result.
    Running others backward would multiply a zero gradient by what may be infinite."""
    stages = list(enumerate(program.graph.stages))[1:]
    sources = {i: implementation(stage).differentiable_sources(stage) for i, stage in stages}
    stateful = {i for i, stage in stages if program.stateful and stage.state_size}
    reached, reaching = stateful | ({0} if x.gradient else set()), stateful | {len(stages)}
    for position, stage in stages:
        trained = any(not block.fixed for block in stage.parameters.values())
        if trained or reached.intersection(sources[position]):
            reached.add(position)
    for position in reversed(sources):
        reaching.update(sources[position] if position in reaching else ())
    return reached & reaching

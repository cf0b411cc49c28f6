"""The stages of a program, built and laid out."""

from functools import cached_property
from itertools import accumulate
from typing import Self

import triton.language as tl

from tsengine.backends.passes import Program
from tsengine.backends.passes.stream import leads
from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.layers.base import Layer, implementation
from tsengine.backends.triton.products import Product
from tsengine.backends.triton.products.lane_sums import LaneSums
from tsengine.backends.triton.tile import Layout, Slot, Tile, Tiling
from tsengine.backends.triton.tile.context import no_hoist
from tsengine.backends.triton.tile.layout import Usage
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
    preloaded: tuple[Product, ...]
    tables: bytes
    gradients: tuple[Slot, ...]  # of all the layers' outputs; those in scratch are one run of rows
    lane_sums: LaneSums

    @classmethod
    def build(cls, program: Program, x: Slot, layout: Layout, stores_y: bool = False) -> Self:
        graph, others = program.graph, (layout.gradient_rows, len(layout.gradient_registers))
        slots, built = [x], {}
        usages = _usages(program, x, layout, stores_y)
        for stage, usage in zip(graph.stages[1:], usages[1:], strict=True):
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
        gradients = layout.gradient_registers[others[1] :]
        if rows := layout.gradient_rows - others[0]:
            gradients.append(Slot(layout.tiling, rows, 1, -layout.gradient_rows, 1))
        layers = tuple(built.values()), tuple(found[position] for position in built)
        constants = tuple(layout.preloaded.values()), layout.tables
        lane_sums = LaneSums.of(graph.parameter_count, layout)
        return cls(layout.tiling, x, slots[-1], *layers, *constants, tuple(gradients), lane_sums)

    @cached_property
    def state(self) -> tuple[Slot, ...]:
        return tuple(part for layer in self.layers for part in layer.state)

    @cached_property
    def parts_before(self) -> tuple[int, ...]:
        return (0, *accumulate(len(layer.state) for layer in self.layers))

    @device
    def preload(self, weights: tl.tensor) -> tl.tuple:
        preloaded: tl.tuple = ()
        for index in tl.static_range(len(self.preloaded)):
            preloaded += (self.preloaded[index].load(weights),)
        return preloaded

    @device
    def zero_state(self) -> tl.tuple:
        state: tl.tuple = ()
        for part in tl.static_range(len(self.state)):
            state += (self.state[part].zeros(),)
        return state

    @device
    def forward(self, tile: Tile, state: tl.tuple, ahead: tl.tensor = 0) -> tl.tuple:
        """The tile, from which `y` can be read, and the final state."""
        final: tl.tuple = ()
        for i in tl.static_range(len(self.layers)):
            if self.parts_before[i] < self.parts_before[i + 1]:
                own = state[self.parts_before[i] : self.parts_before[i + 1]]
                if ahead <= self.leads[i]:
                    tile, own = self.layers[i].forward_stateful(tile, own)
                final += own
            elif ahead <= self.leads[i]:
                tile = self.layers[i].forward(tile)
        return tile, final

    @device
    def clear_gradients(self, tile: Tile) -> Tile:
        for number in tl.static_range(len(self.gradients)):
            tile = self.gradients[number].clear(tile)
        return tile

    @device
    def backward(self, tile: Tile, dfinal: tl.tuple, ahead: tl.tensor = 0) -> tl.tuple:
        """Follows `forward`, once the gradients are cleared and that of `y` is added. Returns the
        tile, and the gradient of the initial state. The weights' are complete after `lane_sums`."""
        dstate: tl.tuple = ()
        for i in tl.static_range(len(self.layers) - 1, -1, -1):
            if not self.tiling.narrow:  # or the forward pass's addresses would all be kept for it
                tile = no_hoist(tile, i + 1)
            if self.parts_before[i] < self.parts_before[i + 1]:
                own = dfinal[self.parts_before[i] : self.parts_before[i + 1]]
                if self.layers[i].y.gradient is not None:
                    tile, own = self.layers[i].backward_stateful(tile, own)
                dstate = own + dstate
            elif self.layers[i].y.gradient is not None and ahead <= self.leads[i]:
                tile = self.layers[i].backward(tile)
        return tile, dstate


def input_slot(graph: Graph, layout: Layout, requires_grad: bool = False) -> Slot:
    steps, channels, _ = graph.input
    place = layout.in_registers if reads_registers(graph, layout.tiling) else layout.lasting
    return place(steps, channels, requires_grad)


def reads_registers(graph: Graph, tiling: Tiling) -> bool:
    """Whether its input may lie there."""
    return tiling.unrolled and 0 not in _loaded(graph, tiling)


def _is_identity(graph: Graph, position: int) -> bool:
    stage = graph.stages[position]
    return stage.is_view and len(stage.sources) == 1 and stage.output[:2] == stage.input[:2]


def _loaded(graph: Graph, tiling: Tiling, stores_y: bool = False) -> set[int]:
    """The stages that some reader takes from scratch."""
    loaded = {len(graph.stages) - 1} if stores_y else set()
    for position, stage in reversed(list(enumerate(graph.stages))[1:]):
        if _is_identity(graph, position):
            loads = position in loaded
        else:
            loads = not implementation(stage).takes_registers(stage, tiling)
        loaded.update(stage.sources if loads else ())
    return loaded


def _usages(program: Program, x: Slot, layout: Layout, stores_y: bool) -> list[Usage]:
    graph, loaded = program.graph, _loaded(program.graph, layout.tiling, stores_y)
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

"""The layers of a graph, built and laid out. A new kind of layer needs one entry in `_LAYERS`."""

from functools import cached_property
from itertools import accumulate
from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.layers.activate import Activate
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.layers.cells import GRU, LSTM, RNN
from tsengine.backends.triton.layers.conv import Conv1d
from tsengine.backends.triton.layers.dense import Dense
from tsengine.backends.triton.layers.pooling import AvgPool, MaxPool
from tsengine.backends.triton.layers.reductions import Flatten, Last, Mean
from tsengine.backends.triton.layers.scaling import Inverse, Normalize, Scale
from tsengine.backends.triton.layers.skips import LinearSkip, Skip
from tsengine.backends.triton.tile import Layout, Matrix, Slot, Tile, Tiling
from tsengine.layers import Graph

_LAYERS: list[type[Layer]] = [Dense, Conv1d, Activate, MaxPool, AvgPool, RNN, GRU, LSTM, Flatten]
_LAYERS += [Last, Mean, Scale, Normalize, Skip, LinearSkip]
_KINDS = {kind.__name__: kind for kind in _LAYERS} | {"Unscale": Inverse, "Denormalize": Inverse}


@constant
class DeviceGraph(Constant):
    """A state is a tuple of its layers' parts, each [units, lanes]."""

    tiling: Tiling
    layers: tuple[Layer, ...]
    preloaded: tuple[Matrix, ...]
    gradients: Slot  # those of all the layers' outputs, as one run of rows

    @classmethod
    def build(cls, graph: Graph, x: Slot, layout: Layout) -> Self:
        built, others = [], layout.gradient_rows
        layout.input = x
        for stage, following in zip(graph.stages, [*graph.stages[1:], None], strict=True):
            layout.last_only = following is not None and following.layer.kind == "Last"
            built.append(_KINDS[stage.layer.kind].build(stage, x, layout))
            x = built[-1].y
        gradients = Slot(layout.tiling, layout.gradient_rows - others, 1, -layout.gradient_rows, 1)
        return cls(layout.tiling, tuple(built), tuple(layout.preloaded.values()), gradients)

    @property
    def x(self) -> Slot:
        return self.layers[0].x

    @property
    def y(self) -> Slot:
        return self.layers[-1].y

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
    def forward(self, tile: Tile, state: tl.tuple) -> tl.tuple:
        """The value in registers, for `y.read`, and the final state."""
        final: tl.tuple = ()
        x = self.tiling.zeros(1)
        for i in tl.static_range(len(self.layers)):
            if self.parts_before[i] == self.parts_before[i + 1]:
                x = self.layers[i].forward(tile, x)
            else:
                own = state[self.parts_before[i] : self.parts_before[i + 1]]
                own = self.layers[i].forward_stateful(tile, x, own)
                x, final = own[0], final + own
        return x, final

    @device
    def backward(self, tile: Tile, dfinal: tl.tuple) -> tl.tuple:
        """Follows `forward`, once `gradients` are cleared and that of `y` is added. Returns the
        gradient of the initial state."""
        dstate: tl.tuple = ()
        for i in tl.static_range(len(self.layers) - 1, -1, -1):
            if self.parts_before[i] == self.parts_before[i + 1]:
                self.layers[i].backward(tile)
            else:
                own = dfinal[self.parts_before[i] : self.parts_before[i + 1]]
                dstate = self.layers[i].backward_stateful(tile, own) + dstate
        return dstate

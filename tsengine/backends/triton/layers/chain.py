"""The layers of a chain, built and laid out. A new kind of layer needs one entry in `_KINDS`."""

from functools import cached_property
from itertools import accumulate
from typing import Self

import triton.language as tl

import tsengine.layers as described
from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.layers.activate import Activate
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.layers.cells import Elman, Gru, Lstm
from tsengine.backends.triton.layers.conv import Conv1d
from tsengine.backends.triton.layers.dense import Dense
from tsengine.backends.triton.layers.over_time import Flatten, Last, Mean
from tsengine.backends.triton.layers.pooling import AvgPool, MaxPool
from tsengine.backends.triton.layers.scaling import Inverse, Normalize, Scale
from tsengine.backends.triton.layers.skips import LinearSkip, Skip
from tsengine.backends.triton.tile.layout import Layout
from tsengine.backends.triton.tile.product import Matrix
from tsengine.backends.triton.tile.slot import Slot
from tsengine.backends.triton.tile.tiling import Tile, Tiling

_KINDS: dict[str, type[Layer]] = {
    "Dense": Dense,
    "Conv1d": Conv1d,
    "Activate": Activate,
    "MaxPool": MaxPool,
    "AvgPool": AvgPool,
    "RNN": Elman,
    "GRU": Gru,
    "LSTM": Lstm,
    "Flatten": Flatten,
    "Last": Last,
    "Mean": Mean,
    "Scale": Scale,
    "Normalize": Normalize,
    "Unscale": Inverse,
    "Denormalize": Inverse,
    "Skip": Skip,
    "LinearSkip": LinearSkip,
}


@constant
class Chain(Constant):
    """A state is a tuple of its layers' parts, each [units, lanes]."""

    tiling: Tiling
    layers: tuple[Layer, ...]
    held: tuple[Matrix, ...]
    gradients: Slot  # those of all the layers' outputs, as one run of rows

    @classmethod
    def build(cls, chain: described.Chain, x: Slot, layout: Layout) -> Self:
        built, others = [], layout.gradient_rows
        layout.input = x
        for stage, following in zip(chain.stages, [*chain.stages[1:], None], strict=True):
            layout.last_only = following is not None and isinstance(following.layer, described.Last)
            built.append(_KINDS[stage.layer.kind].build(stage, x, layout))
            x = built[-1].y
        gradients = Slot(layout.tiling, layout.gradient_rows - others, 1, -layout.gradient_rows, 1)
        return cls(layout.tiling, tuple(built), tuple(layout.held.values()), gradients)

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
    def hold(self, models: tl.tensor) -> tl.tuple:
        held: tl.tuple = ()
        for place in tl.static_range(len(self.held)):
            held += (self.held[place].hold(models),)
        return held

    @device
    def zero_state(self) -> tl.tuple:
        state: tl.tuple = ()
        for part in tl.static_range(len(self.state)):
            state += (self.state[part].zeros(),)
        return state

    @device
    def forward(self, tile: Tile, state: tl.tuple) -> tl.tuple:
        """What `y.read` needs to be passed, and the final state."""
        final: tl.tuple = ()
        x = self.tiling.zeros(1)
        for i in tl.static_range(len(self.layers)):
            if self.parts_before[i] == self.parts_before[i + 1]:
                x = self.layers[i].forward(tile, x)
            else:
                own = state[self.parts_before[i] : self.parts_before[i + 1]]
                own = self.layers[i].recur(tile, x, own)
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
                dstate = self.layers[i].recur_backward(tile, own) + dstate
        return dstate

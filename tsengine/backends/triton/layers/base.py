"""The layer interface."""

from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.layers.stages import Stage


@constant
class Layer(Constant):
    """The base class does no work: `y` is a view of `x`."""

    x: Slot
    y: Slot

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> "Self | Layer":
        raise NotImplementedError

    @property
    def state(self) -> tuple[Slot, ...]:
        """The parts of what it carries from step to step. With any, it has `forward_stateful` and
        `backward_stateful` in place of the methods below."""
        return ()

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        """Writes `y`. It takes and returns the value of a slot that lies in registers."""
        return x

    @device
    def backward(self, tile: Tile) -> None:
        """Adds to the gradients of `x` and of its weights."""
        pass

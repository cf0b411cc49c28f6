"""Layers that remove the time axis."""

from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.layers.pooling import AvgPool
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.layers.stages import Stage


@constant
class Last(Layer):
    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        if x.chunked:
            return cls(x, x.view(steps=1, chunked=False, at_end=True))
        return cls(x, x.view(x.steps - 1, steps=1))


@constant
class Mean(Layer):
    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Layer:
        return AvgPool(x, layout.output(1, x.width), size=x.steps, stride=1, before=0)


def flat(x: Slot) -> Slot:
    return x.view(steps=1, width=x.steps * x.width)


@constant
class Flatten(Layer):
    """A view, unless the channels must come first."""

    by_step: Slot  # `y` with the shape of `x`

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Layer:
        if not stage.layer.options["channels_first"] or 1 in (x.steps, x.width):
            return Layer(x, flat(x))
        y = layout.stored(1, stage.output.width, requires_grad=layout.backward)
        return cls(x, y, y.view(steps=x.steps, width=x.width, step_stride=1, row_stride=x.steps))

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        self.by_step.copy_from(tile, self.x)
        return x

    @device
    def backward(self, tile: Tile) -> None:
        for first in range(0, self.x.steps, self.x.block):
            steps = first + tl.arange(0, self.x.block)
            self.x.add_gradient_block(tile, steps, self.by_step.gradient.load_block(tile, steps))

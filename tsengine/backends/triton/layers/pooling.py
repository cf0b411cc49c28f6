from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Layout, Slot, Tile, Tiling
from tsengine.layers.sliding import Sliding
from tsengine.layers.stages import Stage


@constant
class Pool(Layer):
    x: Slot
    size: int
    stride: int
    before: int

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        layer = stage.layer
        assert isinstance(layer, Sliding)
        sizes = layer.receptive_field, layer.output_stride, layer.pads[0]
        return cls(layout.output(stage), inputs[0], *sizes)

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return True

    @device
    def input_range(self, step: tl.tensor) -> tl.tuple:
        """The first step of `x` under a step of `y`, and one past the last."""
        first = step * self.stride - self.before
        return tl.maximum(first, 0), tl.minimum(first + self.size, self.x.steps)


@constant
class AvgPool(Pool):
    @device
    def forward(self, tile: Tile) -> tl.tensor:
        y = self.y.zeros()
        for step in range(self.y.steps):
            first, end = self.input_range(step)
            total = self.y.zeros().to(tl.float64)  # a long float32 sum would break parity
            for time in range(first, end):
                total += self.x.read(tile, time).to(tl.float64)
            y = (total * (1 / self.size)).to(y.dtype)
            self.y.write(tile, step, y)
        return y

    @device
    def backward(self, tile: Tile) -> None:
        for step in range(self.y.steps):
            first, end = self.input_range(step)
            dx = self.y.gradient.load(tile, step) * (1 / self.size)
            for time in range(first, end):
                self.x.add_gradient(tile, time, dx)


@constant
class MaxPool(Pool):
    @device
    def forward(self, tile: Tile) -> tl.tensor:
        y = self.y.zeros()
        for step in range(self.y.steps):
            first, end = self.input_range(step)
            y = self.x.read(tile, first)
            for time in range(first + 1, end):
                y = tl.maximum(y, self.x.read(tile, time), propagate_nan=tl.PropagateNan.ALL)
            self.y.write(tile, step, y)
        return y

    @device
    def backward(self, tile: Tile) -> None:
        for step in range(self.y.steps):
            first, end = self.input_range(step)
            y, dy = self.y.load(tile, step), self.y.gradient.load(tile, step)
            for time in range(first, end):
                x = self.x.load(tile, time)
                is_max = (x == y) | (x != x)
                self.x.add_gradient(tile, time, tl.where(is_max, dy, 0.0))
                dy = tl.where(is_max, 0.0, dy)  # the first of equal maxima gets it all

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

    def add_to(self, y: tl.tensor, x: tl.tensor) -> tl.tensor:
        raise NotImplementedError

    def shares(self, x: tl.tensor, y: tl.tensor, dy: tl.tensor) -> tl.tuple:
        """The gradient of a step of `x`, and what is left of `dy` for the later ones."""
        raise NotImplementedError

    @device
    def pool(self, tile: Tile, step: tl.tensor, y: tl.tensor) -> tl.tensor:
        for offset in self.y.tiling.range(tl.constexpr(self.size)):
            y = self.add_step(tile, step * self.stride + offset - self.before, y)
        return y

    @device
    def add_step(self, tile: Tile, time: tl.tensor, y: tl.tensor) -> tl.tensor:
        if (time >= 0) & (time < self.x.steps):
            y = self.add_to(y, self.x.read(tile, time))
        return y

    @device
    def backward(self, tile: Tile) -> Tile:
        for step in self.y.range(self.y.length(tile)):
            y, dy = self.y.read(tile, step), self.y.gradient.read(tile, step)
            for offset in self.y.tiling.range(tl.constexpr(self.size)):
                tile, dy = self.backward_step(
                    tile, step * self.stride + offset - self.before, y, dy
                )
        return tile

    @device
    def backward_step(self, tile: Tile, time: tl.tensor, y: tl.tensor, dy: tl.tensor) -> tl.tuple:
        if (time >= 0) & (time < self.x.steps):
            dx, dy = self.shares(self.x.read(tile, time), y, dy)
            tile = self.x.add_gradient(tile, time, dx)
        return tile, dy


@constant
class AvgPool(Pool):
    @device
    def add_to(self, y: tl.tensor, x: tl.tensor) -> tl.tensor:
        return y + x.to(tl.float64)  # a long float32 sum would break parity

    @device
    def shares(self, x: tl.tensor, y: tl.tensor, dy: tl.tensor) -> tl.tuple:
        return dy * (1 / self.size), dy

    @device
    def forward(self, tile: Tile) -> Tile:
        for step in self.y.range(self.y.length(tile)):
            total = self.pool(tile, step, self.y.zeros().to(tl.float64))
            tile = self.y.write(tile, step, (total * (1 / self.size)).to(self.y.tiling.dtype))
        return tile


@constant
class MaxPool(Pool):
    @device
    def add_to(self, y: tl.tensor, x: tl.tensor) -> tl.tensor:
        return tl.maximum(y, x, propagate_nan=tl.PropagateNan.ALL)

    @device
    def shares(self, x: tl.tensor, y: tl.tensor, dy: tl.tensor) -> tl.tuple:
        is_max = (x == y) | (x != x)  # the first of equal maxima gets it all
        return tl.where(is_max, dy, 0.0), tl.where(is_max, 0.0, dy)

    @device
    def forward(self, tile: Tile) -> Tile:
        for step in self.y.range(self.y.length(tile)):
            tile = self.y.write(tile, step, self.pool(tile, step, self.y.zeros() - float("inf")))
        return tile

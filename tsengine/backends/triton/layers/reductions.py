"""Sums, means and maxima along an axis. Sums are in float64: long float32 ones break parity."""

from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine.backends.triton.activations import divide, sign
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Layout, Slot, Tile, Tiling
from tsengine.layers.stages import Stage


@constant
class Reduce(Layer):
    x: Slot
    operation: str
    along_time: bool
    block: tl.constexpr  # the steps of `y` that it takes at once
    divisor: int

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        (x,), operation = inputs, stage.layer.options["operation"]
        along_time = stage.layer.options["axis"] == "time"
        block, terms = (tl.constexpr(1), x.steps) if along_time else (x.block, x.width)
        divisor = terms if operation.startswith("mean") else 1
        return cls(layout.output(stage), x, operation, along_time, block, divisor)

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return True

    @device
    def forward(self, tile: Tile) -> Tile:
        for first in self.y.range(0, self.y.length(tile), self.block):
            y = self.reduce(tile, first, tl.constexpr(self.operation))
            tile = self.y.write_block(tile, first, y)
        return tile

    @device
    def reduce(self, tile: Tile, first: tl.tensor, operation: tl.constexpr) -> tl.tensor:
        """A block of the result. "ties" counts the values that equal `y`."""
        if self.along_time:
            shape: tl.constexpr = (self.x.block, self.x.rows, self.x.tiling.lanes)
            total = tl.full(shape, float("-inf") if operation == "max" else 0.0, tl.float64)
            for start in self.x.range(0, self.x.length(tile), self.x.block):
                terms = self.terms(tile, start, operation)
                if operation == "max":
                    total = tl.maximum(total, terms, propagate_nan=tl.PropagateNan.ALL)
                else:
                    total += terms
        else:
            total = self.terms(tile, first, operation)
        axis: tl.constexpr = 0 if self.along_time else 1
        if operation == "max":  # `tl.max` drops NaN
            nan = tl.sum(tl.where(total == total, 0.0, total), axis, keep_dims=True)
            result = tl.max(tl.where(total == total, total, 0.0), axis, keep_dims=True) + nan
        else:
            result = tl.sum(total, axis, keep_dims=True) / self.divisor
        return result.to(self.x.tiling.dtype)

    @device
    def terms(self, tile: Tile, first: tl.tensor, operation: tl.constexpr) -> tl.tensor:
        x = self.x.read_block(tile, first, self.x.block)
        if operation == "mean_abs":
            x = tl.abs(x)
        elif operation == "mean_square":
            x = x * x
        elif operation == "ties":
            x = (x == self.y.read_block(tile, first, self.x.block)).to(x.dtype)
        inside = self.x.holds(tile, first, self.x.block)
        return tl.where(inside, x, float("-inf") if operation == "max" else 0.0).to(tl.float64)

    @device
    def backward(self, tile: Tile) -> Tile:
        if self.operation == "max":
            tile = self.share_among_ties(tile)
        for first in self.x.range(0, self.x.length(tile), self.x.block):
            dy = self.y.gradient.read_block(tile, first, self.x.block) * (1 / self.divisor)
            x, dx = tl.broadcast(self.x.read_block(tile, first, self.x.block), dy)
            if self.operation == "mean_abs":
                dx *= sign(x)
            elif self.operation == "mean_square":
                dx *= 2 * x
            elif self.operation == "max":
                dx *= (x == self.y.read_block(tile, first, self.x.block)).to(x.dtype)
            tile = self.x.add_gradient_block(tile, first, dx)
        return tile

    @device
    def share_among_ties(self, tile: Tile) -> Tile:
        for first in self.y.range(0, self.y.length(tile), self.block):
            dy = self.y.gradient.read_block(tile, first, self.block)
            share = divide(dy, self.reduce(tile, first, "ties"))
            tile = self.y.gradient.write_block(tile, first, share)
        return tile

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
    block: int  # the steps of `y` that it takes at once
    divisor: int

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        (x,), operation = inputs, stage.layer.options["operation"]
        along_time = stage.layer.options["axis"] == "time"
        block, terms = (1, x.steps) if along_time else (x.block, x.width)
        divisor = terms if operation.startswith("mean") else 1
        return cls(layout.output(stage), x, operation, along_time, block, divisor)

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return True

    @device
    def forward(self, tile: Tile) -> tl.tensor:
        y = self.y.zeros()
        for first in range(0, self.y.length(tile), self.block):
            steps = first + tl.arange(0, self.block)
            y = self.y.write_block(
                tile, steps, self.reduce(tile, steps, tl.constexpr(self.operation))
            )
        return y

    @device
    def reduce(self, tile: Tile, steps: tl.tensor, operation: tl.constexpr) -> tl.tensor:
        """These steps of the result. "ties" counts the values that equal `y`."""
        if self.along_time:
            shape: tl.constexpr = (self.x.block, self.x.rows, self.x.tiling.lanes)
            total = tl.full(shape, float("-inf") if operation == "max" else 0.0, tl.float64)
            for first in range(0, self.x.length(tile), self.x.block):
                terms = self.terms(tile, first + tl.arange(0, self.x.block), operation)
                if operation == "max":
                    total = tl.maximum(total, terms, propagate_nan=tl.PropagateNan.ALL)
                else:
                    total += terms
        else:
            total = self.terms(tile, steps, operation)
        axis: tl.constexpr = 0 if self.along_time else 1
        if operation == "max":  # `tl.max` drops NaN
            nan = tl.sum(tl.where(total == total, 0.0, total), axis, keep_dims=True)
            result = tl.max(tl.where(total == total, total, 0.0), axis, keep_dims=True) + nan
        else:
            result = tl.sum(total, axis, keep_dims=True) / self.divisor
        return result.to(self.x.tiling.dtype)

    @device
    def terms(self, tile: Tile, steps: tl.tensor, operation: tl.constexpr) -> tl.tensor:
        x = self.x.read_block(tile, steps)
        if operation == "mean_abs":
            x = tl.abs(x)
        elif operation == "mean_square":
            x = x * x
        elif operation == "ties":
            x = (x == self.y.read_block(tile, steps)).to(x.dtype)
        x = tl.where(self.x.holds(tile, steps), x, float("-inf") if operation == "max" else 0.0)
        return x.to(tl.float64)

    @device
    def backward(self, tile: Tile) -> None:
        if self.operation == "max":
            self.share_among_ties(tile)
        for first in range(0, self.x.length(tile), self.x.block):
            steps = first + tl.arange(0, self.x.block)
            dy = self.y.gradient.read_block(tile, steps) * (1 / self.divisor)
            x, dx = tl.broadcast(self.x.load_block(tile, steps), dy)
            if self.operation == "mean_abs":
                dx *= sign(x)
            elif self.operation == "mean_square":
                dx *= 2 * x
            elif self.operation == "max":
                dx *= (x == self.y.read_block(tile, steps)).to(x.dtype)
            self.x.add_gradient_block(tile, steps, dx)

    @device
    def share_among_ties(self, tile: Tile) -> None:
        for first in range(0, self.y.length(tile), self.block):
            steps = first + tl.arange(0, self.block)
            share = divide(
                self.y.gradient.load_block(tile, steps), self.reduce(tile, steps, "ties")
            )
            self.y.gradient.write_block(tile, steps, share)

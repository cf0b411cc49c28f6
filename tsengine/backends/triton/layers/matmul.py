"""The product of two inputs. Each lane has its own pair of matrices, so it is no `tl.dot`."""

from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import constant, device, no_unroll
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.layers.stages import Stage


@constant
class MatMul(Layer):
    a: Slot
    b: Slot
    height: int  # the steps of `a` in a group

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        a, b = inputs
        return cls(
            layout.output(stage, stored=True), a, b, a.steps // stage.layer.options["groups"]
        )

    @device
    def forward(self, tile: Tile) -> Tile:
        for step in range(self.y.length(tile)):
            total = self.y.tiling.accumulator(self.y.rows, self.a.width)
            for k in range(no_unroll(self.a.width)):
                b = self.b.read(tile, step // self.height * self.a.width + k)
                total += self.a.load_rows(tile, step, k + tl.arange(0, 1)) * b
            self.y.write(tile, step, total.to(self.y.tiling.dtype))
        return tile

    @device
    def backward(self, tile: Tile) -> Tile:
        if self.a.gradient is not None:
            self.left_grad(tile)
        if self.b.gradient is not None:
            self.right_grad(tile)
        return tile

    @device
    def left_grad(self, tile: Tile) -> None:
        for step in range(self.a.length(tile)):
            dy, da = self.y.gradient.read(tile, step), self.a.zeros()
            for k in range(no_unroll(self.a.width)):
                b = self.b.read(tile, step // self.height * self.a.width + k)
                da = tl.where(tl.arange(0, self.a.rows)[:, None] == k, tl.sum(dy * b, 0)[None], da)
            self.a.add_gradient(tile, step, da)

    @device
    def right_grad(self, tile: Tile) -> None:
        for step in range(self.b.length(tile)):
            first, k = step // self.a.width * self.height, step % self.a.width
            total = self.b.tiling.accumulator(self.b.rows, self.height)
            for row in range(first, first + no_unroll(self.height)):
                a = self.a.load_rows(tile, row, k + tl.arange(0, 1))
                total += a * self.y.gradient.read(tile, row)
            self.b.add_gradient(tile, step, total.to(self.b.tiling.dtype))

"""Weights: their products with a tile's values, and their gradients."""

from dataclasses import replace
from functools import cached_property

import triton.language as tl

from tsengine.backends.triton.language import (
    Constant,
    accumulate,
    coalesced,
    constant,
    device,
    no_unroll,
    padded,
)
from tsengine.backends.triton.tile.slot import Slot
from tsengine.backends.triton.tile.tiling import LONG_SUM, Tile, Tiling

_DOT = 16  # the least inner size of `tl.dot`, which unrolls it: more would take long to compile
_FEW_COLUMNS = 4  # padding these to a dot's size would waste three quarters of it


@constant
class Matrix(Constant):
    """[rows, columns] of a model's weights. A bias has one column."""

    tiling: Tiling
    offset: int
    height: int
    columns: int
    row_stride: int
    column_stride: int = 1
    index: int | None = None  # in `tile.preloaded`
    is_transposed: bool = False  # it is the transpose of the preloaded one
    fixed: bool = False  # it gets no gradient

    @cached_property
    def transposed(self) -> "Matrix":
        size, strides = (self.columns, self.height), (self.column_stride, self.row_stride)
        return Matrix(self.tiling, self.offset, *size, *strides, self.index, is_transposed=True)

    @property
    def rows(self) -> int:
        return padded(self.height)

    @property
    def padded_columns(self) -> int:
        return padded(self.columns)

    @property
    def few_columns(self) -> bool:
        return self.columns <= _FEW_COLUMNS

    @property
    def chunk(self) -> int:
        """How many columns a wide product, or any gradient, takes at once."""
        fitting = max(1, self.tiling.rows_for(16) // self.rows)
        return _DOT if self.dots else min(self.padded_columns, fitting)

    @property
    def dots(self) -> bool:
        return not self.tiling.narrow and self.rows >= _DOT and not self.few_columns

    @property
    def sum_type(self) -> tl.dtype:
        # A kernel's taps make one sum. Gradients have both signs, so their errors grow slower.
        terms = self.columns // 2 if self.is_transposed else self.row_stride
        return tl.float64 if terms > LONG_SUM.value else self.tiling.dtype

    @cached_property
    def band(self) -> "Matrix":
        """Its first rows, as many as a program can work on at once."""
        most = self.height if self.tiling.narrow else max(_DOT, self.tiling.rows_for(8))
        return replace(self, height=min(self.height, most))

    @device
    def preload(self, models: tl.tensor) -> tl.tensor:
        """[rows, columns, lanes]: each thread has its lane's, so no sum crosses threads."""
        rows = tl.arange(0, self.rows)[:, None, None]
        columns = tl.arange(0, self.padded_columns)[None, :, None]
        offsets = self.offset + rows * self.row_stride + columns
        inside = (rows < self.height) & (columns < self.columns)
        return tl.where(inside, tl.load(coalesced(models[None, None, :], offsets), inside), 0.0)

    @device
    def column(self, tile: Tile, shift: tl.tensor = 0) -> tl.tensor:
        """A bias, which broadcasts to [rows, lanes]. In a wide tile it may lie further on."""
        if self.tiling.narrow:
            values = tl.sum(tile.preloaded[self.index], 1)
        else:
            rows = tl.arange(0, self.rows)[:, None]
            values = tl.load(tile.weights + self.offset + shift + rows, rows < self.height, 0.0)
        return values

    @device
    def times(
        self, tile: Tile, total: tl.tensor, x: Slot, step: tl.tensor, operand: tl.tensor
    ) -> tl.tensor:
        """`total` plus its product with a step of `x`, which a narrow tile has in `operand`."""
        if self.tiling.narrow:
            # Zero weights would not do: they turn an infinity in the padding into NaN.
            operand = tl.where((tl.arange(0, x.rows) < x.width)[:, None], operand, 0.0)
            if self.is_transposed:
                total += tl.sum(tile.preloaded[self.index] * operand[:, None, :], 0)
            else:
                total += tl.sum(tile.preloaded[self.index] * operand[None, :, :], 1)
        else:
            total = self.stream(tile, total, x, step, 0, self.height)
        return total

    @device
    def stream(
        self,
        tile: Tile,
        total: tl.tensor,
        x: Slot,
        step: tl.tensor,
        shift: tl.tensor,
        height: tl.tensor,
    ) -> tl.tensor:
        """The wide product, with the `height` rows of weights that lie `shift` further on."""
        rows = tl.arange(0, self.rows)[:, None]
        weights = tile.weights + self.offset + shift + rows * self.row_stride
        if self.few_columns:
            for column in tl.static_range(tl.constexpr(self.columns)):
                w = tl.load(weights + column * self.column_stride, rows < height, 0.0)
                total += w * tl.load(x.at(tile, step, column + tl.arange(0, 1)))
        else:
            total = total.to(self.sum_type)
            for first in range(0, no_unroll(self.columns, self.chunk), self.chunk):
                columns = first + tl.arange(0, self.chunk)
                inside = (rows < height) & (columns < self.columns)[None, :]
                w = tl.load(weights + columns[None, :] * self.column_stride, inside, 0.0)
                total += self.multiply(w, x.load_rows(tile, step, columns)).to(self.sum_type)
        return total.to(self.tiling.dtype)

    @device
    def multiply(self, left: tl.tensor, right: tl.tensor) -> tl.tensor:
        if self.dots:  # by default it would round to TF32
            product = tl.dot(left, right, input_precision="ieee", out_dtype=self.tiling.dtype)
        else:
            product = tl.sum(left[:, :, None] * right[None, :, :], 1)
        return product

    @device
    def input_grad(
        self, tile: Tile, dy: Slot, step: tl.tensor, x: Slot, x_step: tl.tensor, shift: tl.tensor
    ) -> None:
        """Adds to the gradient of a step of `x` that of its product, from a step of `dy`."""
        if x.gradient is not None:
            band: tl.constexpr = self.transposed.band
            for first in range(0, no_unroll(self.columns, band.rows), band.rows):
                dx = self.tiling.zeros(band.rows)
                if self.tiling.narrow:
                    dx = band.times(tile, dx, dy, step, dy.load(tile, step))
                else:
                    dx = band.stream(tile, dx, dy, step, shift + first, self.columns - first)
                rows = first + tl.arange(0, band.rows)
                accumulate(x.gradient.at(tile, x_step, rows), dx, (rows < x.width)[:, None])

    @device
    def weight_grad(
        self,
        tile: Tile,
        dy: Slot,
        x: Slot,
        start: tl.tensor,
        stride: tl.constexpr,
        shift: tl.tensor,
    ) -> None:
        """Adds its gradient, where step s of `dy` comes from step `start + s * stride` of `x`."""
        for top in tl.range(0, self.height, self.band.rows, disable_licm=True):
            rows = top + tl.arange(0, self.band.rows)
            for first in range(0, no_unroll(self.columns, self.band.chunk), self.band.chunk):
                columns = first + tl.arange(0, self.band.chunk)
                total = self.band.outer_sum(tile, dy, rows, x, columns, start, stride)
                offsets = self.offset + shift + rows[:, None] * self.row_stride + columns[None, :]
                inside = (rows < self.height)[:, None] & (columns < self.columns)[None, :]
                accumulate(tile.dweights + offsets, total, inside)

    @device
    def outer_sum(
        self,
        tile: Tile,
        dy: Slot,
        rows: tl.tensor,
        x: Slot,
        columns: tl.tensor,
        start: tl.tensor,
        stride: tl.constexpr,
    ) -> tl.tensor:
        """[rows, columns], over all steps and lanes. Without a dot, lanes are summed last."""
        # Without a cast between them, the compiler would chain every step's dot into one long sum.
        terms: tl.constexpr = dy.steps * (self.tiling.lanes if self.dots else 1)
        dtype: tl.constexpr = tl.float64 if terms > LONG_SUM else self.tiling.dtype
        if self.dots:
            total = tl.full((self.rows, self.chunk), 0, dtype)
        else:
            total = tl.full((self.rows, self.chunk, self.tiling.lanes), 0, dtype)
        for step in range(dy.length(tile)):
            time = start + step * stride
            if (time >= 0) & (time < x.length(tile)):
                grad_output = tl.where(tile.active[None, :], dy.load_rows(tile, step, rows), 0.0)
                inputs = tl.where(tile.active[None, :], x.load_rows(tile, time, columns), 0.0)
                if self.dots:
                    total += self.multiply(grad_output, tl.trans(inputs)).to(dtype)
                else:
                    total += (grad_output[:, None, :] * inputs[None, :, :]).to(dtype)
        return (total if self.dots else tl.sum(total, 2)).to(self.tiling.dtype)

    @device
    def bias_grad(self, tile: Tile, dy: Slot) -> None:
        for top in range(0, no_unroll(self.height, self.band.rows), self.band.rows):
            rows = top + tl.arange(0, self.band.rows)
            total = self.tiling.accumulator(self.band.rows, dy.steps)
            for step in range(dy.length(tile)):
                total += dy.load_rows(tile, step, rows)
            sums = tl.sum(tl.where(tile.active[None, :], total, 0.0), 1).to(self.tiling.dtype)
            accumulate(tile.dweights + self.offset + rows, sums, rows < self.height)


@constant
class Affine(Constant):
    """`weight @ x + bias`, on each step of `x`."""

    x: Slot
    weight: Matrix
    bias: Matrix | None

    @device
    def add_to(
        self, tile: Tile, total: tl.tensor, step: tl.tensor, operand: tl.tensor
    ) -> tl.tensor:
        if self.bias is not None:
            total += self.bias.column(tile)
        return self.weight.times(tile, total, self.x, step, operand)

    @device
    def backward(self, tile: Tile, dy: Slot) -> None:
        """Adds to the gradients of its weights, and to that of `x` if it has one."""
        if not self.weight.fixed:
            self.weight.weight_grad(tile, dy, self.x, 0, 1, 0)
        if self.bias is not None and not self.bias.fixed:
            self.bias.bias_grad(tile, dy)
        if self.x.gradient is not None:
            for step in range(dy.length(tile)):
                self.weight.input_grad(tile, dy, step, self.x, step, 0)

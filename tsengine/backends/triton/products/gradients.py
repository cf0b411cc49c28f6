"""The gradients of an affine map in a wide tile, for all its steps at once, from scratch."""

from dataclasses import replace
from functools import cached_property

import triton.language as tl

from tsengine.backends.triton.hardware import WARP
from tsengine.backends.triton.language import (
    Constant,
    accumulate,
    constant,
    device,
    no_unroll,
    padded,
    subroutine,
)
from tsengine.backends.triton.products.base import Matrix
from tsengine.backends.triton.products.streamed import Patches, Streamed, matmul
from tsengine.backends.triton.tile import Slot, Tile
from tsengine.backends.triton.tile.tiling import DOT, LONG_SUM, THIN

_WARP = tl.constexpr(WARP)


@constant
class AffineGradients(Constant):
    """Of `weight @ patches + bias`, whose gradient at each position lies in `dy`."""

    weight: Matrix
    bias: Matrix | None
    patches: Patches
    dy: Slot

    @property
    def terms(self) -> int:
        """A weight's gradient sums over positions and lanes. It takes so many terms at once,"""
        return max(WARP, self.dy.tiling.lanes)

    @property
    def dots(self) -> bool:
        return self.weight.rows >= DOT and self.weight.columns > THIN

    @property
    def band(self) -> int:
        """so many rows of the weights,"""
        threads = WARP * self.dy.tiling.warps * 32 // self.dy.tiling.dtype.primitive_bitwidth
        most = 64 if self.dy.tiling.tensor_cores else max(DOT, 8 * threads // self.terms)
        return min(self.weight.rows, most)

    @property
    def chunk(self) -> int:
        """and so many of their columns."""
        tiling, columns = self.dy.tiling, padded(self.weight.columns)
        if self.dots:
            return min(max(DOT, columns), 64 if tiling.tensor_cores else DOT)
        return min(columns, max(1, tiling.rows_for(32) * tiling.lanes // (self.band * self.terms)))

    @property
    def sum_type(self) -> tl.dtype:
        """Without a cast between them, the compiler chains dots of multiply-adds into one sum."""
        chained = self.dots and not self.dy.tiling.tensor_cores
        terms = self.dy.steps * self.dy.tiling.lanes // (1 if chained else self.terms)
        return tl.float64 if terms > LONG_SUM.value else self.dy.tiling.dtype

    @cached_property
    def to_input(self) -> Streamed:
        """The first tap's transpose, on `dy`."""
        tap = replace(self.weight, columns=self.patches.x.width)
        return Streamed(tap.transposed, Patches(self.dy)).band

    @device
    def backward(self, tile: Tile) -> None:
        if self.dy.tiling.subroutines:
            self.add_in_subroutine(tile)
        else:
            self.add(tile)

    @subroutine
    def add_in_subroutine(self, tile: Tile) -> None:
        self.add(tile)

    @device
    def add(self, tile: Tile) -> None:
        if not self.weight.fixed:
            self.weight_grad(tile)
        if self.bias is not None and not self.bias.fixed:
            bias_grad(tile, self.bias, self.dy)
        if self.patches.x.gradient is not None:
            patches: tl.constexpr = self.patches
            for tap in tl.range(no_unroll(patches.kernel), disable_licm=True):
                for position in tl.range(self.dy.length(tile), disable_licm=True):
                    time = position * patches.stride + tap * patches.dilation - patches.before
                    if not patches.pads or (time >= 0) & (time < patches.x.steps):
                        self.input_grad(tile, tap, position, time)

    @device
    def input_grad(self, tile: Tile, tap: tl.tensor, position: tl.tensor, time: tl.tensor) -> None:
        x: tl.constexpr = self.patches.x
        band: tl.constexpr = self.to_input.matrix.rows
        for first in range(0, no_unroll(x.width, band), band):
            weights = tile.weights + tap * x.width + first
            dx = self.to_input.multiply(tile, weights, position, x.width - first)
            rows = first + tl.arange(0, band)
            accumulate(x.gradient.at(tile, time, rows), dx, (rows < x.width)[:, None])

    @device
    def weight_grad(self, tile: Tile) -> None:
        weight: tl.constexpr = self.weight
        for top in tl.range(0, no_unroll(weight.height, self.band), self.band, disable_licm=True):
            rows = top + tl.arange(0, self.band)
            for first in range(0, no_unroll(weight.columns, self.chunk), self.chunk):
                columns = first + tl.arange(0, self.chunk)
                pointers = (
                    tile.dweights + weight.offset + weight.offsets(rows[:, None], columns[None, :])
                )
                inside = (rows < weight.height)[:, None] & (columns < weight.columns)[None, :]
                accumulate(pointers, self.outer_sum(tile, rows, columns), inside)

    @device
    def outer_sum(self, tile: Tile, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
        """[rows, columns]. Without a dot, the terms that it takes at once are summed last."""
        if self.dots:
            total = tl.full((self.band, self.chunk), 0, self.sum_type)
        else:
            total = tl.full((self.band, self.chunk, self.terms), 0, self.sum_type)
        for first in range(0, self.dy.length(tile) * self.dy.tiling.lanes, self.terms):
            position, lanes, wanted = _terms(tile, self.dy, first, self.terms)
            dy = _load_terms(tile, self.dy, position, rows, lanes, wanted)
            x = self.patches.load(tile, position, columns[:, None], lanes, wanted)
            dy, x = _active(tile, dy, lanes), _active(tile, x, lanes)
            if self.dots:
                total += tl.trans(matmul(self.dy.tiling, x, tl.trans(dy))).to(self.sum_type)
            else:
                total += (dy[:, None, :] * x[None, :, :]).to(self.sum_type)
        return (total if self.dots else tl.sum(total, 2)).to(self.dy.tiling.dtype)


@device
def bias_grad(tile: Tile, bias: Matrix, dy: Slot) -> None:
    terms: tl.constexpr = max(_WARP, dy.tiling.lanes)
    band: tl.constexpr = min(bias.rows, max(1, dy.tiling.block_rows * dy.tiling.lanes // terms))
    dtype: tl.constexpr = tl.float64 if dy.steps > LONG_SUM else dy.tiling.dtype
    for top in range(0, no_unroll(bias.height, band), band):
        rows, total = top + tl.arange(0, band), tl.full((band, terms), 0, dtype)
        for first in range(0, dy.length(tile) * dy.tiling.lanes, terms):
            position, lanes, wanted = _terms(tile, dy, first, terms)
            total += _active(tile, _load_terms(tile, dy, position, rows, lanes, wanted), lanes)
        sums = tl.sum(total, 1).to(dy.tiling.dtype)
        accumulate(tile.dweights + bias.offset + rows, sums, rows < bias.height)


@device
def _terms(tile: Tile, dy: Slot, first: tl.tensor, count: tl.constexpr) -> tl.tuple:
    """The position and the lane of each of `count` terms, and which of them exist."""
    indices = tl.arange(0, count)[None, :]
    position = first // dy.tiling.lanes
    if count > dy.tiling.lanes:
        position += indices // dy.tiling.lanes
    return position, indices % dy.tiling.lanes, first + indices < dy.length(tile) * dy.tiling.lanes


@device
def _load_terms(
    tile: Tile, dy: Slot, position: tl.tensor, rows: tl.tensor, lanes: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    pointers = dy.pointers(tile, position, rows[:, None], lanes)
    return tl.load(pointers, wanted & (rows[:, None] < dy.width), 0.0)


@device
def _active(tile: Tile, values: tl.tensor, lanes: tl.tensor) -> tl.tensor:
    return tl.where(lanes < tile.sequences, values, 0.0)

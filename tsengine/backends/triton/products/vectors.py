"""Products by multiply-adds, with the weights in registers."""

import triton.language as tl

from tsengine.backends.triton.language import coalesced, constant, device
from tsengine.backends.triton.products.base import Matrix, Product, plus
from tsengine.backends.triton.tile import Slot, Tile
from tsengine.backends.triton.tile.rows import first_rows, row, with_row
from tsengine.backends.triton.tile.tiling import LONE


@constant
class ByColumns(Product):
    """A sum of the columns, each times a row of the input. It serves any matrix in a narrow tile,
    where nothing is padded, and one with few columns in a wide tile."""

    matrix: Matrix
    lane_gradients: Slot | None = None  # a step for each column: each lane's share of its gradient
    twin: Matrix | None = None  # which is added to it, as a recurrent layer's second bias is

    @property
    def is_worth_preloading(self) -> bool:
        return self.matrix.tiling.lanes == LONE

    @device
    def load(self, weights: tl.tensor) -> tl.tuple:
        columns: tl.tuple = ()
        for column in tl.static_range(tl.constexpr(self.matrix.columns)):
            values = _column(self.matrix, weights + column * self.matrix.column_stride)
            columns += (values if self.twin is None else values + _column(self.twin, weights),)
        return columns

    @device
    def add_to(self, tile: Tile, held: tl.tuple, total: tl.tensor, x: tl.tensor) -> tl.tensor:
        for column in tl.static_range(len(held)):
            total = plus(total, held[column] * row(x, column))
        return total

    @device
    def add_weight_grad(self, tile: Tile, x: tl.tensor, dy: tl.tensor) -> Tile:
        """A bias has no `x`."""
        if self.lane_gradients is not None:
            for column in tl.static_range(tl.constexpr(self.matrix.columns)):
                more = dy if x is None else dy * row(x, column)
                total = self.lane_gradients.read(tile, column) + more
                tile = self.lane_gradients.write(tile, column, total)
        return tile

    @device
    def input_grad(self, tile: Tile, dy: tl.tensor) -> tl.tensor:
        return _dots(self.matrix, self.fetch(tile), dy)


@constant
class Bias(ByColumns):
    @device
    def add_to(self, tile: Tile, held: tl.tuple, total: tl.tensor, x: tl.tensor) -> tl.tensor:
        return plus(total, tl.broadcast_to(held[0], self.matrix.rows, self.matrix.tiling.lanes))


@constant
class ByRows(ByColumns):
    """A sum across threads for each of a few rows, which are the columns of `matrix`."""

    @device
    def add_to(self, tile: Tile, held: tl.tuple, total: tl.tensor, x: tl.tensor) -> tl.tensor:
        return plus(total, _dots(self.matrix, held, x))


@device
def _column(matrix: Matrix, weights: tl.tensor) -> tl.tensor:
    rows = tl.arange(0, matrix.rows)[:, None]
    if not matrix.tiling.narrow:
        values = matrix.load(weights, rows, 0)
    elif matrix.tiling.mixed:
        pointers = coalesced(weights[None, :] + matrix.offset, matrix.offsets(rows, 0))
        values = tl.load(pointers, rows < matrix.height, 0.0)
    else:  # as scalars, which the compiler keeps in the registers that a warp shares
        values = matrix.tiling.zeros(matrix.rows)
        for index in tl.static_range(tl.constexpr(matrix.height)):
            weight = tl.load(weights + (matrix.offset + index * matrix.row_stride))
            values = tl.where(rows == index, weight, values)
    return values


@device
def _dots(matrix: Matrix, columns: tl.tuple, x: tl.tensor) -> tl.tensor:
    """The transpose's product. Zero weights would turn an infinity in the padding into NaN."""
    x = first_rows(x, matrix.height, matrix.rows)
    y = matrix.tiling.zeros(matrix.transposed.rows)
    for column in tl.static_range(len(columns)):
        y = with_row(y, column, tl.sum(columns[column] * x, 0)[None, :])
    return y

"""A matrix of weights, and the interface of the ways to multiply by one."""

from dataclasses import KW_ONLY, replace
from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device, padded
from tsengine.backends.triton.tile import Tile, Tiling


@constant
class Matrix(Constant):
    """[height, columns] of a model's weights. A bias has one column."""

    tiling: Tiling
    offset: int
    height: int
    columns: int
    row_stride: int
    column_stride: int = 1
    fixed: bool = False  # it gets no gradient

    @property
    def rows(self) -> int:
        return padded(self.height)

    @property
    def transposed(self) -> Self:
        sizes = {"height": self.columns, "columns": self.height}
        return replace(self, row_stride=self.column_stride, column_stride=self.row_stride, **sizes)  # type: ignore[arg-type]

    def split_rows(self, count: int) -> list[Self]:
        """As into gates."""
        height = self.height // count
        offsets = (self.offset + part * height * self.row_stride for part in range(count))
        return [replace(self, offset=offset, height=height) for offset in offsets]

    def split_columns(self, count: int) -> list[Self]:
        """As into a kernel's taps."""
        return [part.transposed for part in self.transposed.split_rows(count)]

    @device
    def offsets(self, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
        """From its first weight. They are alike for many layers, which so share their registers."""
        return rows * self.row_stride + columns * self.column_stride

    @device
    def load(self, weights: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
        """The two broadcast. Outside the matrix it gives zeros."""
        inside = (rows < self.height) & (columns < self.columns)
        return tl.load(weights + self.offset + self.offsets(rows, columns), inside, 0.0)


@constant
class Product(Constant):
    """A term of a layer's sums. A layer fetches its weights once, before its loop over steps."""

    _: KW_ONLY
    index: int | None = None  # in `tile.preloaded`

    @property
    def is_worth_preloading(self) -> bool:
        """In a wide tile, where a vector would take the registers that values need."""
        return True

    def load(self, weights: tl.tensor) -> tl.tuple:
        """What it holds of a model's row."""
        raise NotImplementedError

    def add_to(self, tile: Tile, held: tl.tuple, total: tl.tensor, x: tl.tensor) -> tl.tensor:
        """`total`, which may be None, plus its product with `x` [rows, lanes]."""
        raise NotImplementedError

    def add_weight_grad(self, tile: Tile, x: tl.tensor, dy: tl.tensor) -> Tile:
        """In a narrow tile, which takes gradients a step at a time."""
        raise NotImplementedError

    def input_grad(self, tile: Tile, dy: tl.tensor) -> tl.tensor:
        """Likewise."""
        raise NotImplementedError

    @device
    def fetch(self, tile: Tile) -> tl.tuple:
        return self.load(tile.weights) if self.index is None else tile.preloaded[self.index]


@constant
class Products(Constant):
    each: tuple[Product, ...]

    def __len__(self) -> int:
        return len(self.each)

    def __getitem__(self, number: int) -> Product:
        return self.each[number]

    @device
    def fetch(self, tile: Tile) -> tl.tuple:
        held: tl.tuple = ()
        for number in tl.static_range(len(self.each)):
            held += (self.each[number].fetch(tile),)
        return held


@device
def plus(total: tl.tensor, more: tl.tensor) -> tl.tensor:
    return more if total is None else total + more

"""Products on tensor cores, at float32's precision.

A float32 is exactly the sum of three bfloat16 parts, which have its range. Of the nine products of
two numbers' parts, the six largest give all 24 bits. Tensor cores truncate as they add (Ootomo
and Yokota, 2022), so the small products come first, and sums of products are rounded outside.
"""

import triton.language as tl

from tsengine.backends.triton.language import INTERPRETED, constant, device, padded
from tsengine.backends.triton.products.base import Matrix, Product, plus
from tsengine.backends.triton.tile import Tile, Tiling
from tsengine.backends.triton.tile.rows import first_rows
from tsengine.backends.triton.tile.tiling import DOT

# The interpreter has no bfloat16 product, and float32 holds a part exactly.
_PART = tl.constexpr(tl.float32 if INTERPRETED else tl.bfloat16)
_DOT = tl.constexpr(DOT)


@device
def _top(x: tl.tensor) -> tl.tensor:
    """Its first 8 bits of precision. Rounding could make the largest floats infinite."""
    return (x.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)


@device
def _thirds(x: tl.tensor) -> tl.tuple:
    """Of an infinity, all but the first are NaN."""
    rest = x - _top(x)
    return _top(x), _top(rest), rest - _top(rest)


@device
def split(x: tl.tensor) -> tl.tuple:
    high, middle, low = _thirds(x)
    return high.to(_PART), middle.to(_PART), low.to(_PART)


@device
def split_dot(left: tl.tuple, right: tl.tuple) -> tl.tensor:
    small = tl.dot(left[0], right[2], tl.dot(left[2], right[0]))
    small = tl.dot(left[1], right[1], small)
    small = tl.dot(left[0], right[1], tl.dot(left[1], right[0], small))
    # It is NaN just where a factor is not finite, and there the last product decides, as in torch.
    small = tl.maximum(small, -3e38, propagate_nan=tl.PropagateNan.NONE)
    return tl.dot(left[0], right[0], small)


@constant
class Split(Product):
    """The weights wait in shared memory. The lanes are the rows of the tensor cores' left operand,
    which they take from registers in the layout that they give a result."""

    matrix: Matrix

    @property
    def rows(self) -> int:
        return max(DOT, self.matrix.rows)

    @property
    def columns(self) -> int:
        return max(DOT, padded(self.matrix.columns))

    @device
    def load(self, weights: tl.tensor) -> tl.tuple:
        rows, columns = tl.arange(0, self.rows)[None, :], tl.arange(0, self.columns)[:, None]
        return split(self.matrix.load(weights, rows, columns))

    @device
    def add_to(self, tile: Tile, held: tl.tuple, total: tl.tensor, x: tl.tensor) -> tl.tensor:
        x = first_rows(x, self.matrix.columns, self.columns)
        y = tl.trans(split_dot(split(tl.trans(x)), held))
        return plus(total, first_rows(y, self.matrix.rows, self.matrix.rows))


@constant
class Packed(Product):
    """Biases, and a matrix of one column if there is one, with all their parts side by side in one
    product. As vectors, an LSTM's would take half of a thread's registers.

    Position  0     2     1     3     8     9     11, 13, 15
    Input     high  high  mid   mid   low   high  1
    Weight    mid   low   high  mid   high  high  the bias's parts

    Only position 9 is given an infinity, so that none meets a zero part.
    """

    tiling: Tiling
    rows: int
    biases: tuple[Matrix, ...]
    matrix: Matrix | None

    @device
    def load(self, weights: tl.tensor) -> tl.tuple:
        rows, at = tl.arange(0, self.rows)[None, :], tl.arange(0, _DOT)[:, None]
        bias = tl.full((1, self.rows), 0, tl.float32)
        for number in tl.static_range(len(self.biases)):
            bias += self.biases[number].load(weights, rows, 0)
        _, middle, low = _thirds(_finite(bias))
        packed = tl.where(
            at == 11, _top(bias), tl.where(at == 13, middle, tl.where(at == 15, low, 0.0))
        )
        if self.matrix is not None:
            weight = self.matrix.load(weights, rows, 0)
            high, middle, low = _thirds(_finite(weight))
            packed = tl.where((at == 1) | (at == 8), high, tl.where(at == 9, _top(weight), packed))
            packed = tl.where((at == 0) | (at == 3), middle, tl.where(at == 2, low, packed))
        return (packed.to(_PART),)

    @device
    def add_to(self, tile: Tile, held: tl.tuple, total: tl.tensor, x: tl.tensor) -> tl.tensor:
        packed, at = tl.full((self.tiling.lanes, _DOT), 1, tl.float32), tl.arange(0, _DOT)[None, :]
        if self.matrix is not None:
            x = tl.trans(x)
            high, middle, low = _thirds(_finite(x))
            even, odd = tl.where(at < 8, high, low), tl.where(at == 9, _top(x), packed)
            packed = tl.where(at % 2 == 0, even, tl.where(at < 8, middle, odd))
        return tl.trans(
            tl.dot(packed.to(_PART), held[0], None if total is None else tl.trans(total))
        )


@device
def _finite(x: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(x) < float("inf"), x, 0.0)

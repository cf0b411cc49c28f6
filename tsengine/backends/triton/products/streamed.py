"""Products of any size, which load their weights and their input a few columns at a time."""

from dataclasses import replace

import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device, no_unroll, padded
from tsengine.backends.triton.products.base import Matrix, Product, plus
from tsengine.backends.triton.products.split import split, split_dot
from tsengine.backends.triton.tile import Slot, Tile, Tiling
from tsengine.backends.triton.tile.tiling import DOT, LONG_SUM, THIN

_DOT = tl.constexpr(DOT)


@constant
class Patches(Constant):
    """The steps of `x` under each position of a kernel, as one column. Outside `x` lie zeros."""

    x: Slot
    kernel: int = 1
    dilation: int = 1
    stride: int = 1
    before: int = 0
    pads: bool = False  # some position reaches outside `x`

    @property
    def size(self) -> int:
        return self.kernel * self.x.width

    @property
    def lags(self) -> tuple[int, ...]:
        """The step under each tap, at the first position."""
        return tuple(tap * self.dilation - self.before for tap in range(self.kernel))

    @device
    def rows_inside(self, position: tl.tensor, chunk: tl.constexpr) -> tl.tuple:
        """A range of chunks that leaves out only padding."""
        start, end = tl.full((), 0, tl.int32), no_unroll(self.size, chunk)
        if self.pads:
            time, last = position * self.stride - self.before, self.x.steps - 1
            start = tl.maximum(self.dilation - 1 - time, 0) // self.dilation * self.x.width
            taps = tl.maximum(last - time + self.dilation, 0) // self.dilation
            start, end = start // chunk * chunk, tl.minimum(taps * self.x.width, end)
        return start, end

    @device
    def load(
        self, tile: Tile, position: tl.tensor, rows: tl.tensor, lanes: tl.tensor, wanted: tl.tensor
    ) -> tl.tensor:
        """The arguments broadcast, with the lanes along the last axis."""
        pointers, wanted = self.at(tile, position, rows, lanes, wanted)
        return tl.load(pointers, wanted, 0.0)

    @device
    def at(
        self, tile: Tile, position: tl.tensor, rows: tl.tensor, lanes: tl.tensor, wanted: tl.tensor
    ) -> tl.tuple:
        """Pointers, and which of those `wanted` lie in `x`."""
        time = position * self.stride - self.before
        wanted &= rows < self.size
        if self.kernel > 1 or self.pads:  # the interpreter cannot spread a scalar over a mask
            time, rows = time + rows // self.x.width * self.dilation, rows % self.x.width
        if self.pads:
            wanted &= (time >= 0) & (time < self.x.steps)
        return self.x.pointers(tile, time, rows, lanes), wanted


@device
def matmul(tiling: Tiling, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    if left.shape[0] < _DOT or right.shape[1] < _DOT:
        product = tl.sum(left[:, :, None] * right[None, :, :], 1)
    elif left.shape[1] < _DOT:  # written as above, Triton would make it a dot in TF32
        product = tl.sum(tl.trans(left)[:, :, None] * right[:, None, :], 0)
    elif tiling.tensor_cores:
        product = tl.trans(split_dot(split(tl.trans(right)), split(tl.trans(left))))
    else:  # by default it would round to TF32
        product = tl.dot(left, right, input_precision="ieee", out_dtype=tiling.dtype)
    return product


@constant
class Streamed(Product):
    """In place of an input, it takes the position at which to load `patches`."""

    matrix: Matrix
    patches: Patches

    @property
    def is_worth_preloading(self) -> bool:
        return False

    @property
    def band(self) -> "Streamed":
        """Its first rows, as many as a program can work on at once."""
        height = min(self.matrix.height, max(DOT, self.matrix.tiling.rows_for(16)), 256)
        return replace(self, matrix=replace(self.matrix, height=height))

    @property
    def dots(self) -> bool:
        return min(self.matrix.rows, self.matrix.tiling.lanes) >= DOT and self.matrix.columns > THIN

    @property
    def chunk(self) -> int:
        """How many columns it takes at once. A dot of multiply-adds is unrolled, so more would take
        long to compile."""
        tiling, columns = self.matrix.tiling, padded(self.matrix.columns)
        if self.dots:
            return min(max(DOT, columns), 2 * DOT if tiling.tensor_cores else DOT)
        return min(columns, max(1, tiling.rows_for(16) // self.matrix.rows))

    @property
    def sum_type(self) -> tl.dtype:
        """A dot of multiply-adds joins the sum's chain, and any other chunk is one term."""
        chained = self.dots and not self.matrix.tiling.tensor_cores
        terms = self.matrix.columns // (1 if chained else self.chunk)
        return tl.float64 if terms > LONG_SUM.value else self.matrix.tiling.dtype

    @device
    def load(self, weights: tl.tensor) -> tl.tuple:
        return (weights,)

    @device
    def add_to(self, tile: Tile, held: tl.tuple, total: tl.tensor, x: tl.tensor) -> tl.tensor:
        return plus(total, self.multiply(tile, held[0], x, self.matrix.height))

    @device
    def multiply(
        self, tile: Tile, weights: tl.tensor, position: tl.tensor, height: tl.tensor
    ) -> tl.tensor:
        """With no more than `height` rows."""
        matrix: tl.constexpr = self.matrix
        rows, lanes = tl.arange(0, matrix.rows)[:, None], tl.arange(0, matrix.tiling.lanes)[None, :]
        total = matrix.tiling.zeros(matrix.rows).to(self.sum_type)
        start, end = self.patches.rows_inside(position, self.chunk)
        for first in range(start, end, self.chunk):
            columns = first + tl.arange(0, self.chunk)
            inside = (rows < height) & (columns < matrix.columns)[None, :]
            w = tl.load(
                weights + matrix.offset + matrix.offsets(rows, columns[None, :]), inside, 0.0
            )
            x = self.patches.load(tile, position, columns[:, None], lanes, lanes >= 0)
            total += matmul(matrix.tiling, w, x).to(self.sum_type)
        return total.to(matrix.tiling.dtype)

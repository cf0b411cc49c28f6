"""Products for a lone sequence, whose threads hold the weights in registers between them."""

import triton.language as tl

from tsengine.backends.triton.hardware import WARP
from tsengine.backends.triton.language import coalesced, constant, device, padded
from tsengine.backends.triton.products.base import Matrix, Product, plus
from tsengine.backends.triton.products.streamed import Patches
from tsengine.backends.triton.tile import Tile


@constant
class AcrossThreads(Product):
    """A few neighbouring threads share each row, and take its columns in turn.

    Like `Streamed`, it takes the position at which to load `patches`. They come in the shape of the
    weights, [turns, rows, sharers]: given any other, Triton would move the weights to suit them.
    """

    matrix: Matrix
    patches: Patches

    @property
    def sharers(self) -> int:
        threads = WARP * self.matrix.tiling.warps
        return min(max(1, threads // self.matrix.rows), padded(self.matrix.columns), WARP)

    @property
    def turns(self) -> int:
        return padded(self.matrix.columns) // self.sharers

    @device
    def indices(self) -> tl.tuple:
        """The rows, and the columns."""
        first = tl.arange(0, self.turns)[:, None, None] * self.sharers
        columns = first + tl.arange(0, self.sharers)[None, None, :]
        return tl.broadcast(tl.arange(0, self.matrix.rows)[None, :, None], columns)

    @device
    def load(self, weights: tl.tensor) -> tl.tuple:
        rows, columns = self.indices()
        inside = (rows < self.matrix.height) & (columns < self.matrix.columns)
        return (
            tl.load(
                coalesced(weights + self.matrix.offset, self.matrix.offsets(rows, columns)),
                inside,
                0.0,
            ),
        )

    @device
    def add_to(self, tile: Tile, held: tl.tuple, total: tl.tensor, x: tl.tensor) -> tl.tensor:
        rows, columns = self.indices()
        pointers, inside = self.patches.at(tile, x, columns, 0, rows >= 0)
        zeros = rows * tl.program_id(1)  # so that Triton cannot see that the rows are alike
        x = tl.load(coalesced(pointers, zeros), inside, 0.0)
        return plus(total, tl.sum(tl.sum(held[0] * x, 0), 1, keep_dims=True))

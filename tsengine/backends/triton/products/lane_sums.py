"""In a narrow tile each lane adds up its own share of the weights' gradients, in registers."""

from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import Constant, accumulate, constant, device
from tsengine.backends.triton.products.base import Matrix
from tsengine.backends.triton.products.vectors import ByColumns
from tsengine.backends.triton.tile import Layout, Slot, Tile


@constant
class LaneSums(Constant):
    """Sums the lanes' shares, through a transpose in scratch. A wide tile has none."""

    products: tuple[ByColumns, ...]
    shares: Slot | None  # a row for each parameter
    has_gaps: bool  # some get no gradient

    @classmethod
    def of(cls, parameters: int, layout: Layout) -> Self:
        products = [p for p in layout.preloaded.values() if getattr(p, "lane_gradients", None)]
        shares = layout.lasting(1, parameters) if products else None
        trained = sum(p.matrix.height * p.matrix.columns * (2 if p.twin else 1) for p in products)
        return cls(tuple(products), shares, trained != parameters)

    @device
    def drop_idle_lanes(self, tile: Tile) -> Tile:
        """Clears the shares of the lanes that repeat a sequence, so they must have no others."""
        tl.debug_barrier()  # or the compiler would make a branch around this a choice in each tile
        for i in tl.static_range(len(self.products)):
            tile = _drop_idle_lanes(tile, self.products[i].lane_gradients)
        return tile

    @device
    def add_to_gradient(self, tile: Tile) -> None:
        if self.shares is not None:
            if self.has_gaps:
                self.shares.clear(tile)
            tl.debug_barrier()
            for i in tl.static_range(len(self.products)):
                _store(tile, self.shares, self.products[i].matrix, self.products[i].lane_gradients)
                if self.products[i].twin is not None:
                    _store(
                        tile, self.shares, self.products[i].twin, self.products[i].lane_gradients
                    )
            tl.debug_barrier()
            rows = tl.arange(0, self.shares.rows)
            lanes = tl.arange(0, self.shares.tiling.lanes)[None, :]
            pointers = self.shares.pointers(tile, 0, rows[:, None], lanes, True)
            total = tl.sum(tl.load(pointers, (rows < self.shares.width)[:, None], 0.0), 1)
            accumulate(tile.dweights + rows, total, rows < self.shares.width)


@device
def _store(tile: Tile, every_share: Slot, matrix: Matrix, shares: Slot) -> None:
    rows = tl.arange(0, matrix.rows)
    for column in tl.static_range(tl.constexpr(matrix.columns)):
        pointers = every_share.at(tile, 0, matrix.offset + matrix.offsets(rows, column))
        share = shares.read(tile, column)
        tl.store(pointers, share, (rows < matrix.height)[:, None])


@device
def _drop_idle_lanes(tile: Tile, shares: Slot) -> Tile:
    active = tl.arange(0, shares.tiling.lanes)[None, :] < tile.sequences
    for column in tl.static_range(tl.constexpr(shares.steps)):
        tile = shares.write(tile, column, tl.where(active, shares.read(tile, column), 0.0))
    return tile

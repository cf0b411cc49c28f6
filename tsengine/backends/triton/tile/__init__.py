"""A program's working memory, and the one matrix product."""

from tsengine.backends.triton.tile.layout import Layout
from tsengine.backends.triton.tile.product import Affine, Matrix
from tsengine.backends.triton.tile.slot import Shift, Slot
from tsengine.backends.triton.tile.table import Table
from tsengine.backends.triton.tile.tiling import Tile, Tiling

__all__ = ["Affine", "Layout", "Matrix", "Shift", "Slot", "Table", "Tile", "Tiling"]

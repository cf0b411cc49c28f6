"""A program's working memory, and the one matrix product."""

from tsengine.backends.triton.tile.layout import Layout, Scaled
from tsengine.backends.triton.tile.product import Affine, Matrix
from tsengine.backends.triton.tile.slot import Slot
from tsengine.backends.triton.tile.tiling import Tile, Tiling

__all__ = ["Affine", "Layout", "Matrix", "Scaled", "Slot", "Tile", "Tiling"]

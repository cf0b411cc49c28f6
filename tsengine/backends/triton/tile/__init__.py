"""A tile of sequences: its shape, and where its values lie."""

from tsengine.backends.triton.tile.context import Tile
from tsengine.backends.triton.tile.layout import Layout
from tsengine.backends.triton.tile.slot import Shift, Slot
from tsengine.backends.triton.tile.table import Table
from tsengine.backends.triton.tile.tiling import Tiling

__all__ = ["Layout", "Shift", "Slot", "Table", "Tile", "Tiling"]

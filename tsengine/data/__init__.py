"""Files and frames to a Panel: values, offsets and a time grid. Nothing here imports torch."""

from tsengine.data.io.csv import Dialect
from tsengine.data.io.reader import read
from tsengine.data.panel import Panel
from tsengine.data.panel_builder import to_panel
from tsengine.data.table_options import Table
from tsengine.data.time.grid import Grid

__all__ = ["Dialect", "Grid", "Panel", "Table", "read", "to_panel"]

"""Files and frames to a Panel: values, offsets and a time grid. Nothing here imports torch."""

from tsengine.data.assembly import to_panel
from tsengine.data.delimited import Dialect
from tsengine.data.grid import Grid
from tsengine.data.panel import Panel
from tsengine.data.reading import read
from tsengine.data.table import Table

__all__ = ["Dialect", "Grid", "Panel", "Table", "read", "to_panel"]

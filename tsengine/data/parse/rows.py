"""The series and the time of each row of a frame."""

import dataclasses

import numpy as np
import pyarrow as pa

from tsengine.data import messages
from tsengine.data.arrays import Indices, Ints
from tsengine.data.frames import InputFrame
from tsengine.data.parse.ids import identify, labels_of
from tsengine.data.parse.times import Times, read_times
from tsengine.data.table import Table
from tsengine.data.time.grid import Grid
from tsengine.errors import InputError


@dataclasses.dataclass(frozen=True)
class Rows:
    series: Indices  # [rows], into keys
    keys: pa.Table
    times: Times

    @classmethod
    def of(cls, source: InputFrame, table: Table) -> "Rows":
        """For a settled table. A lone series is called after its values."""
        if table.id_cols:
            series, keys = identify({name: source[name] for name in table.id_cols})
        else:
            series = np.zeros(source.rows, np.int32)
            keys = pa.table({"unique_id": [table.target_col]})
        return cls(series, keys, read_times(source, table, series))

    def label(self, series: int) -> str:
        return repr(labels_of(self.keys.slice(series, 1))[0].as_py())

    def place(self, row: int) -> str:
        stamp = messages.format_time(self.times.stamps[int(self.times.codes[row])])
        return f"series {self.label(int(self.series[row]))} at {stamp}"

    def where(self, row: int) -> str:
        return f"{messages.format_row(row)} ({self.place(row)})"

    def positions(self, grid: Grid, advice: str = "") -> Ints:
        """The position of each distinct stamp."""
        positions, exact = grid.locate(self.times.stamps)
        if not exact.all():
            row = self.times.first_row(int(exact.argmin()))
            raise InputError(
                f"{self.where(row)} is not on the time grid ({grid.description}){advice}"
            )
        return positions

"""The series and the time of each row, and what happens to a row with a fault."""

import dataclasses
from typing import Self

import numpy as np
import pyarrow as pa

from tsengine.data.arrays import Bools, Floats, Indices, Ints
from tsengine.data.frames import Column, InputFrame, take_rising
from tsengine.data.messages import format_row, format_time
from tsengine.data.parse import runs
from tsengine.data.parse.faults import Fault, faults_where, raise_first, take_faults
from tsengine.data.parse.ids import factorize, labels_of, missing_cells
from tsengine.data.parse.inputs import booleans_as_digits, category_codes, may_hold_booleans
from tsengine.data.parse.numbers import parse_numbers
from tsengine.data.parse.time_cells import TimeFormat
from tsengine.data.parse.time_columns import Times, parse_times
from tsengine.data.table_options import Table
from tsengine.data.time.grid import Grid
from tsengine.errors import option


@dataclasses.dataclass(frozen=True)
class RowIndex:
    """It has an entry for each run: consecutive rows of one series that are a step apart.

    If it is `strict`, the first fault raises InputError. Otherwise a fault makes only its own
    series invalid.
    """

    keys: pa.Table  # [N], the id columns
    series: Indices  # [runs], into keys
    times: Times  # [runs], of each one's first row
    bounds: Ints | None = None  # [runs + 1], the first rows; None if each row is a run
    strict: bool = True
    invalid: dict[int, str] = dataclasses.field(default_factory=dict)  # each series' reason

    def __post_init__(self) -> None:
        self.check_runs(self.times.faults)

    @classmethod
    def of(cls, frame: InputFrame, table: Table) -> Self:
        """For rows in any order, with sorted keys. A lone series is named after its values."""
        series: Indices = np.zeros(frame.rows, np.int32)
        keys = pa.table({"unique_id": [table.target_col]})
        if table.id_cols:
            series, keys, missing = factorize({name: frame[name] for name in table.id_cols}, "id")
            raise_first(missing, format_row)
        return cls(keys, series, parse_times(frame, table, series))

    @classmethod
    def of_grouped(cls, rows: pa.Table, table: Table, grid: Grid, form: TimeFormat) -> Self:
        """For rows that are grouped by series. No series affects another, or raises."""
        id_bounds, keys = runs.id_runs(rows, table.id_cols)
        times = rows.select(table.time_cols)
        if (bounds := runs.time_runs(times, grid, id_bounds)) is None:
            series = np.repeat(np.arange(len(keys)), np.diff(id_bounds))
        else:
            if table.time_cols:
                times = pa.table([take_rising(times[0], bounds[:-1])], times.column_names)
            series = np.searchsorted(id_bounds, bounds[:-1], side="right") - 1
        parsed = parse_times(InputFrame(times), table, series, form)
        index = cls(keys, series, parsed, bounds, strict=False)
        index.check_series(missing_cells({name: keys[name] for name in table.id_cols}, "id"))
        return index

    @property
    def first_rows(self) -> Ints:
        """[N]: where each series starts, in rows that are grouped."""
        first = np.searchsorted(self.series, np.arange(len(self.keys)))
        return first if self.bounds is None else self.bounds[first]

    @property
    def row_series(self) -> Indices:
        return self.series if self.bounds is None else np.repeat(self.series, np.diff(self.bounds))

    @property
    def valid(self) -> Bools:
        """[N]"""
        valid = np.ones(len(self.keys), bool)
        valid[list(self.invalid)] = False
        return valid

    def locate(self, grid: Grid, closed: int | None = None) -> Ints:
        """Each distinct time's position on the grid, by code. A time that is off it is a fault.

        With `closed`, that is the position of each time at which the grid is closed.
        """
        stamps = self.times.stamps
        if not len(stamps):
            return np.zeros(1, np.int64)  # for the code -1

        positions, exact = grid.locate(stamps)
        if exact.all():
            return positions
        is_closed = ~exact & grid.always_open.locate(stamps)[1]

        def describe(code: int) -> str:
            advice = f"fix it, or check {option('freq')} and {option('timezone')}"
            if is_closed[code]:
                every = option("freq", grid.always_open.name)
                advice = f"that is a closed time, so drop the row, or fit with {every}"
            return (
                f"has the time {format_time(stamps[code])}, which is not on the time grid "
                f"({grid.description}): {advice}"
            )

        if closed is not None:
            positions, exact = np.where(is_closed, closed, positions), exact | is_closed
        self.check_runs(take_faults(faults_where(~exact, describe), self.times.codes))
        return positions

    def numbers(self, column: Column, name: str, decimal: str | None) -> Floats:
        """[rows]. A cell that is no finite number is a fault."""
        values, faults = parse_numbers(column, name, decimal)
        self.check_rows(faults)
        return values

    def input_values(self, column: Column, name: str, table: Table, decimal: str | None) -> Floats:
        """[rows], of one of the table's inputs."""
        if name in table.categorical:
            return category_codes(column, name)
        if may_hold_booleans(column):
            column = booleans_as_digits(column, name, self.row_series)
        values, faults = parse_numbers(column, name, decimal, categories=True)
        self.check_rows(faults)
        return values

    def check_rows(self, faults: list[Fault]) -> None:
        if faults:
            self._check(faults, self.row_series)

    def check_runs(self, faults: list[Fault]) -> None:
        self._check(faults, self.series)

    def check_series(self, faults: list[Fault]) -> None:
        self._check(faults, None)

    def name_row(self, row: int) -> str:
        if (code := int(self.times.codes[row])) < 0:
            return format_row(row)
        time = format_time(self.times.stamps[code])
        return f"{format_row(row)} ({self._name_series(int(self.series[row]))} at {time})"

    def cite(self, rows: Indices) -> str:
        """Row numbers for an error. A reported reason has none: they would depend on the shard."""
        numbers = " and ".join(str(row + 1) for row in rows)
        return f" (row{'s' * (len(rows) > 1)} {numbers})" if self.strict else ""

    def _name_series(self, series: int) -> str:
        return f"series {labels_of(self.keys.slice(series, 1))[0].as_py()!r}"

    def _check(self, faults: list[Fault], series: Indices | None) -> None:
        """`series` gives each cell's, unless the cells are the series."""
        if self.strict:
            return raise_first(faults, self._name_series if series is None else self.name_row)
        subject = "it" if series is None else "a row"
        for mask, describe in faults:
            cells = np.flatnonzero(mask)
            owners = cells if series is None else series[cells]
            owners, firsts = np.unique(owners, return_index=True)
            for one, cell in zip(owners.tolist(), cells[firsts].tolist(), strict=True):
                if one not in self.invalid:
                    self.invalid[one] = f"{subject} {describe(cell)}"

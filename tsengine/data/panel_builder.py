"""From parsed rows to a Panel: the one assembly behind `to_panel`, the command line and jobs."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Bools, Ints
from tsengine.data.frames import Column, InputFrame, converting, decoded, is_text
from tsengine.data.infer.column_roles import resolve_columns
from tsengine.data.infer.input_kinds import resolve_inputs
from tsengine.data.infer.schema import TableSchema, infer_schema
from tsengine.data.messages import format_time
from tsengine.data.output_format import OutputFormat
from tsengine.data.panel import Panel
from tsengine.data.parse.faults import faults_where
from tsengine.data.parse.inputs import category_labels
from tsengine.data.parse.missing import without_marks
from tsengine.data.parse.row_index import RowIndex
from tsengine.data.placement import Placement
from tsengine.data.table_options import INTEGER, Table
from tsengine.data.time.grid import Grid
from tsengine.errors import InputError, option
from tsengine.memory import require_memory

# A panel with more steps than this, and so many for each row, comes from a mistake in its times.
_MANY_STEPS, _STEPS_PER_ROW = 2**23, 1000
_STEP_BYTES, _INPUT_BYTES = 24, 16  # with the copy and the counts that a forecast makes of them


def to_panel(frame: Any, table: Table | None = None, grid: Grid | None = None) -> Panel:
    """The series of a long pandas, polars or Arrow frame, on `grid` or on the one they lie on.

    >>> frame = pa.table({"unique_id": ["a", "a", "b"], "ds": [1, 3, 2], "y": [5, 7, 9]})
    >>> panel = to_panel(frame, Table(freq=1, gaps="zero"))
    >>> panel.values.tolist(), panel.offsets.tolist()  # [total], [N + 1]
    ([5.0, 0.0, 7.0, 9.0, 0.0], [0, 3, 5])
    """
    source = InputFrame(frame)
    if not source.rows:
        raise InputError("the table has no rows")
    table = resolve_columns(source, table or Table())
    if grid and grid.unit == "integer" and table.date_format is None:
        table = dataclasses.replace(table, date_format=INTEGER)
    index = RowIndex.of(source, table)
    panel = assemble(index, {name: source[name] for name in table.value_cols}, table, grid)
    return dataclasses.replace(panel, form=OutputFormat.of(source, table, index.times.stamps))


def assemble(
    index: RowIndex, columns: Mapping[str, Column], table: Table, grid: Grid | None
) -> Panel:
    """A whole table, whose schema is inferred from all its rows."""
    if grid is None:
        table = resolve_inputs(columns, table)
    schema = infer_schema(index.times, index.series, table, grid, sampled=False)
    return PanelBuilder(index, columns, schema).build()


class PanelBuilder:
    """Checks the rows, before any panel is allocated. The index raises or reports each fault."""

    def __init__(self, index: RowIndex, columns: Mapping[str, Column], schema: TableSchema) -> None:
        self.index, self.schema = index, schema
        table = schema.table
        self._located = index.locate(schema.grid)
        positions = self._located[index.times.codes]  # not kept: it is as large as a panel
        self.starts, self.ends = self._extents(positions)
        if index.strict:  # a job has a memory budget instead
            self._check_size()
        self._placement = self._place(positions, index.valid)
        index.check_series(self._placement.duplicate_faults(index, table, schema.grid))
        target = str(table.target_col)
        columns = {name: without_marks(columns[name], table.marks) for name in table.value_cols}
        self._numbers = {target: index.numbers(columns[target], target, schema.decimal)}
        for name in table.input_cols:
            self._numbers[name] = index.input_values(columns[name], name, table, schema.decimal)
        self._static = {n: self._static_values(decoded(columns[n]), n) for n in table.static}

    @classmethod
    def of_grouped(cls, rows: pa.Table, schema: TableSchema, h: int) -> Self:
        """For a part of a table, grouped by series. Faults are reported in `index.invalid`."""
        index = RowIndex.of_grouped(rows, schema.table, schema.grid, schema.time_format)
        builder = cls(index, {name: rows[name] for name in schema.table.value_cols}, schema)
        too_late = builder.ends > schema.grid.limit - h
        index.check_series(faults_where(too_late, lambda _: f"ends too late for {h} more steps"))
        return builder

    def build(self, series: Ints | None = None) -> Panel:
        """The panel of all series, or of some valid ones in rising order."""
        table, placement, keys = self.schema.table, self._placement, self.index.keys
        if series is None or len(series) == len(self.starts):
            series = np.arange(len(self.starts))
        else:
            chosen = np.bincount(series, minlength=len(self.starts)) > 0
            first, stop = 0, len(self.index.series)
            if len(series) and not self.index.strict:  # then the runs are grouped by series
                first, stop = np.searchsorted(self.index.series, [series[0], series[-1] + 1])
            positions = self._located[self.index.times.codes[first:stop]]
            placement = self._place(positions, chosen, first)
            keys = keys.take(series)
        static = {name: column.take(series) for name, column in self._static.items()}
        return Panel(
            values=placement.values(table, self._numbers),
            offsets=np.append(placement.offsets[series], placement.offsets[-1]),
            starts=self.starts[series],
            inputs=placement.inputs(table, self._numbers, table.input_cols),
            present=placement.present,
            merged=placement.merged[series],
            keys=keys,
            static=pa.table(static) if static else keys.select([]),
            grid=self.schema.grid,
            table=table,
        )

    def _place(self, positions: Ints, chosen: Bools, first: int = 0) -> Placement:
        ends = np.where(chosen, self.ends, self.starts)
        crop = self.schema.table.as_of is not None or not chosen.all()
        return Placement.of(self.index, positions, self.starts, ends, crop, first)

    def _extents(self, first: Ints) -> tuple[Ints, Ints]:
        """Each series' first position, and the one after its last, from each run's `first`."""
        index, end = self.index, self.schema.end
        last = first if index.bounds is None else first + np.diff(index.bounds) - 1
        starts, ends = np.full(len(index.keys), 2**63 - 1), np.full(len(index.keys), -(2**63))
        np.minimum.at(starts, index.series, first)
        np.maximum.at(ends, index.series, last)
        overflow = "ends at the largest integer, which has no next step: fix that time"
        index.check_series(faults_where(ends == 2**63 - 1, lambda _: overflow))
        ends += 1
        longest = self.schema.longest_gap or np.inf
        if (long := ends - starts.astype(float) > longest).any():
            self._check_gaps(np.flatnonzero(long[index.series]), first, last, longest)
        if end is None and self.schema.table.gaps == "zero" and index.strict:
            end = int(ends.max())
        if end is None:
            return starts, ends

        def describe(series: int) -> str:
            own, row = self._time(ends[series] - 1), index.cite(np.ravel(first.argmax()))
            return f"ends at {own}, too far from the last time, {self._time(end - 1)}{row}"

        late = (ends > end) & (self.schema.table.as_of is None)
        index.check_series(faults_where(late | (end - ends.astype(float) > longest), describe))
        return np.minimum(starts, end), np.full_like(ends, end)

    def _check_size(self) -> None:
        slots, rows = (self.ends - self.starts).sum(dtype=np.float64), len(self.index.series)
        if not slots:
            as_of, first = option("as_of", self.schema.table.as_of), self.index.times.stamps[0]
            raise InputError(f"{as_of} is before the first time, {format_time(first)}")
        steps = f"{slots:,.0f} steps ({self.schema.grid.description})"
        advice = f"check the times, {option('freq')} and {option('as_of')}"
        if slots > max(_MANY_STEPS, _STEPS_PER_ROW * rows):
            raise InputError(f"{rows:,} rows would spread over {steps}: {advice}")
        size = slots * (_STEP_BYTES + _INPUT_BYTES * len(self.schema.table.input_cols))
        require_memory(f"{rows:,} rows over {steps}", size, f"{advice}, or run a rollout job")

    def _check_gaps(self, runs: Ints, first: Ints, last: Ints, longest: float) -> None:
        """A time that is far from the rest of its series is a mistake, such as the year 9999."""
        series = self.index.series
        if self.schema.table.as_of is not None:
            runs = runs[first[runs] < (self.schema.end or 0)]
        runs = runs[np.lexsort((first[runs], series[runs]))]
        follows = series[runs[1:]] == series[runs[:-1]]
        reached = pd.Series(last[runs]).groupby(series[runs]).cummax().to_numpy()  # runs overlap
        previous = first.copy()
        previous[runs[1:][follows]] = reached[:-1][follows]
        gaps = first - previous.astype(float)

        def describe(run: int) -> str:
            time, before = self._time(first[run]), self._time(previous[run])
            advice = f"fix one of them, or check {option('freq')}"
            return f"has the time {time}, {gaps[run]:,.0f} steps after {before}: {advice}"

        self.index.check_runs(faults_where(gaps > longest, describe))

    def _time(self, position: Any) -> str:
        return format_time(self.schema.grid.stamps(position)[0])

    def _static_values(self, column: Column, name: str) -> Column:
        """The one value of each series. Empty cells take no part."""
        series = self.index.row_series
        if name in self.schema.table.categorical:
            column = category_labels(column, name)
        elif name in self.schema.numeric_static or pa.types.is_floating(column.type):
            numbers = self.index.numbers(column, name, self.schema.decimal)
            column = pa.array(numbers) if is_text(column) else column
        given = ~np.asarray(pc.is_null(column, nan_is_null=True))
        chosen = np.full(len(self.starts), -1)
        chosen[series[given]] = np.flatnonzero(given)
        values = column.take(pa.array(chosen, mask=chosen < 0))

        def describe(row: int) -> str:
            own, other = column[row].as_py(), values[int(series[row])].as_py()
            return (
                f"has {own!r} in the {option('static')} column {name!r}, and another has "
                f"{other!r}: pass it as {option('inputs')} if it varies"
            )

        if given.any():
            with converting(name):
                differs = pc.not_equal(column, values.take(series)).fill_null(False)
            self.index.check_rows(faults_where(given & np.asarray(differs), describe))
        return values

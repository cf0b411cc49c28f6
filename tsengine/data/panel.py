"""Many series on one time grid, as flat values and offsets."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from tsengine.data.arrays import Bools, Floats, Ints, compact_range, concatenate_ranges
from tsengine.data.future_inputs import join_future
from tsengine.data.output_format import OutputFormat
from tsengine.data.parse.ids import labels_of, seeds_of
from tsengine.data.table_options import Table
from tsengine.data.time.grid import Grid
from tsengine.errors import InputError, prefixed


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """Series i is `values[offsets[i]:offsets[i + 1]]`, one value a step from `starts[i]` on.

    `to_panel` makes one, and has an example.
    """

    values: Floats  # [total], NaN where missing
    offsets: Ints  # [N + 1]
    starts: Ints  # [N], positions on the grid
    inputs: Floats  # [total, F], the table's `inputs` and then its `past_inputs`; NaN if unknown
    present: Bools  # [total], whether the table had a row
    merged: Ints  # [N], rows that `duplicates=` merged into others, over the whole table
    keys: pa.Table  # [N], the id columns, sorted
    static: pa.Table  # [N]
    grid: Grid
    table: Table  # with the columns resolved
    form: OutputFormat = dataclasses.field(default_factory=OutputFormat)

    def __len__(self) -> int:
        return len(self.starts)

    def __repr__(self) -> str:
        return f"Panel({len(self):,} series, {len(self.values):,} steps, {self.grid.description})"

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def ends(self) -> Ints:
        """The position after each series' last: that of its first forecast."""
        return self.starts + self.lengths

    @cached_property
    def labels(self) -> NDArray[np.object_]:
        """Each series' id as a string. The parts of a key are joined by a slash."""
        return np.asarray(labels_of(self.keys).to_numpy(zero_copy_only=False), object)

    @cached_property
    def seeds(self) -> Ints:
        """A non-negative hash of each label, the same everywhere."""
        return seeds_of(labels_of(self.keys))

    @cached_property
    def filled(self) -> Ints:
        """The steps of each series that had no row, and are zero or missing by `gaps=`."""
        return self._count(~self.present)

    @cached_property
    def missing(self) -> Ints:
        """The NaN among each series' values, from an absent row or an empty cell."""
        return self._count(np.isnan(self.values))

    @cached_property
    def empty_inputs(self) -> Ints:
        """The rows of each series in which an input is empty, and not taken as zero."""
        return self._count(np.isnan(self.inputs).any(axis=1) & self.present)

    @property
    def time_name(self) -> str:
        """The time column of results."""
        names = self.table.time_cols
        return names[0] if len(names) == 1 else "ds"

    def take(self, rows: ArrayLike | slice) -> "Panel":
        """The series at these indices, or under this mask."""
        if not isinstance(rows, slice):
            rows = np.ravel(rows) if np.size(rows) else slice(0)
        chosen = np.arange(len(self))[rows]
        keys = self.keys.take(chosen)
        return dataclasses.replace(
            self._cut(self.offsets[chosen], self.lengths[chosen]),
            starts=self.starts[chosen],
            merged=self.merged[chosen],
            keys=keys,
            static=self.static.take(chosen) if self.static.num_columns else keys.select([]),
        )

    def until(self, ends: ArrayLike) -> "Panel":
        """Each series before a position. One that starts later is left empty, and ends there."""
        ends = np.minimum(np.asarray(ends, np.int64), self.ends)
        starts = np.minimum(self.starts, ends)
        return dataclasses.replace(self._cut(self.offsets[:-1], ends - starts), starts=starts)

    def future_inputs(self, frame: Any, h: int) -> Floats:
        """[N, h, F]: the `inputs` of the h steps after each series' end. Other rows are ignored."""
        if not self.table.inputs:
            return np.empty((len(self), h, 0))
        with prefixed("the future inputs"):
            return join_future(frame, self.table, self.grid, self.keys, self.ends, h)

    def frame(
        self,
        series: ArrayLike,
        positions: ArrayLike,
        columns: Mapping[str, ArrayLike],
        times: Mapping[str, ArrayLike] | None = None,
    ) -> Any:
        """A frame of the caller's kind: ids, the time, further `times`, then the `columns`."""
        every_time = [(self.time_name, positions), *(times or {}).items()]
        return self._frame(np.asarray(series, np.int64).ravel(), every_time, columns)

    def series_frame(
        self, columns: Mapping[str, ArrayLike], times: Mapping[str, ArrayLike] | None = None
    ) -> Any:
        """A frame of the caller's kind with a row for each series: ids, `times`, `columns`."""
        return self._frame(np.arange(len(self)), [*(times or {}).items()], columns)

    def _frame(
        self, series: Ints, times: list[tuple[str, ArrayLike]], columns: Mapping[str, ArrayLike]
    ) -> Any:
        form, ids = self.form, self.keys.column_names
        check_result_names(names := [*ids, *(name for name, _ in times), *columns])
        values = [form.column(self.keys[name], form.id_dtypes.get(name), series) for name in ids]
        for _, positions in times:
            distinct, index = compact_range(np.asarray(positions, np.int64).ravel())
            values.append(form.times(self.grid.stamps(distinct), index))
        values += map(np.ravel, columns.values())
        return form.frame(dict(zip(names, values, strict=True)))

    def _count(self, flags: Bools) -> Ints:
        return np.diff(np.searchsorted(np.flatnonzero(flags), self.offsets))

    def _cut(self, firsts: Ints, lengths: Ints) -> "Panel":
        slots = concatenate_ranges(firsts, lengths)
        return dataclasses.replace(
            self,
            values=self.values[slots],
            offsets=np.append(0, np.cumsum(lengths)),
            inputs=self.inputs[slots],
            present=self.present[slots],
        )


def check_result_names(names: list[str]) -> None:
    if names.count(name := max(names, key=names.count)) > 1:
        raise InputError(f"the column name {name!r} is reserved for results: rename that column")

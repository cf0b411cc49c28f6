"""Many series on one time grid, as flat values and offsets."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.data.future_inputs import future_inputs
from tsengine.data.output_format import OutputFormat
from tsengine.data.parse.ids import labels_of, seeds_of
from tsengine.data.table import Table
from tsengine.data.time.grid import Grid, span
from tsengine.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """Series i is `values[offsets[i]:offsets[i + 1]]`, one value a step from `starts[i]` on."""

    values: Floats  # [total], NaN where missing
    offsets: Ints  # [N + 1]
    starts: Ints  # [N], positions on the grid
    inputs: Floats  # [total, F], NaN where the table had no row
    present: Bools  # [total], whether the table had a row
    merged: Ints  # [N], rows that `duplicates=` merged into others, over the whole table
    keys: pa.Table  # [N], the id columns, sorted
    static: pa.Table  # [N]
    grid: Grid
    table: Table  # with the columns settled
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

    @property
    def time_name(self) -> str:
        """The time column of results."""
        names = self.table.time_cols
        return names[0] if len(names) == 1 else "ds"

    def take(self, rows: ArrayLike | slice) -> "Panel":
        """The series at these indices, or under this mask."""
        every = np.arange(len(self))
        if isinstance(rows, slice):
            chosen = every[rows]
        else:
            chosen = every[np.ravel(rows)] if np.size(rows) else every[:0]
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
        """[N, h, F]: the inputs of the h steps after each series' end. Other rows are ignored."""
        return future_inputs(self, frame, h)

    def frame(
        self,
        series: ArrayLike,
        positions: ArrayLike,
        columns: Mapping[str, ArrayLike],
        times: Mapping[str, ArrayLike] | None = None,
    ) -> Any:
        """A frame of the caller's kind: ids, the time, further `times`, then the `columns`."""
        result = self._ids(np.asarray(series, np.int64).ravel())
        for name, values in [(self.time_name, positions), *(times or {}).items()]:
            distinct, index = span(np.asarray(values, np.int64).ravel())
            _add(result, name, self.form.times(self.grid.stamps(distinct), index))
        for name, values in columns.items():
            _add(result, name, np.ravel(values))
        return self.form.frame(result)

    def series_frame(
        self, columns: Mapping[str, ArrayLike], times: Mapping[str, ArrayLike] | None = None
    ) -> Any:
        """A frame of the caller's kind with a row for each series: ids, `times`, `columns`."""
        rows = np.arange(len(self))
        result = self._ids(rows)
        for name, values in (times or {}).items():
            _add(result, name, self.form.times(self.grid.stamps(values), rows))
        for name, values in columns.items():
            _add(result, name, np.ravel(values))
        return self.form.frame(result)

    def _ids(self, series: Ints) -> dict[str, Any]:
        return {
            name: self.form.column(self.keys[name], self.form.id_dtypes.get(name), series)
            for name in self.keys.column_names
        }

    def _count(self, flags: Bools) -> Ints:
        return np.diff(np.searchsorted(np.flatnonzero(flags), self.offsets))

    def _cut(self, firsts: Ints, lengths: Ints) -> "Panel":
        offsets = np.append(0, np.cumsum(lengths))
        slots = np.repeat(firsts - offsets[:-1], lengths)
        slots += np.arange(len(slots))
        return dataclasses.replace(
            self,
            values=self.values[slots],
            offsets=offsets,
            inputs=self.inputs[slots],
            present=self.present[slots],
        )


def _add(result: dict[str, Any], name: str, column: Any) -> None:
    if name in result:
        raise InputError(f"results have a column {name!r} of their own: rename the table's")
    result[name] = column

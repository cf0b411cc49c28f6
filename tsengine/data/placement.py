"""Writing rows straight to their slots in a panel, and merging or rejecting duplicates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tsengine.data.arrays import Bools, Floats, Indices, Ints, concatenate_ranges
from tsengine.data.messages import format_time
from tsengine.data.parse.faults import Fault, faults_where
from tsengine.data.parse.row_index import RowIndex
from tsengine.data.table_options import Table
from tsengine.data.time.grid import Grid
from tsengine.errors import option

_MAX_SLOTS_PER_ROW = 64  # in a sparser panel, a flag for each slot takes too much memory


@dataclass(frozen=True)
class Placement:
    """Series i has the slots from `offsets[i]` on, for the positions from `starts[i]` on."""

    starts: Ints
    offsets: Ints
    first_rows: Ints | slice  # of each run that is used; a slice if that is every row
    first_slots: Ints
    lengths: Ints | None  # None if each row is a run

    @classmethod
    def of(
        cls, index: RowIndex, positions: Ints, starts: Ints, ends: Ints, crop: bool, first: int = 0
    ) -> Self:
        """`crop` says that some rows may lie outside their series' `starts` and `ends`.

        Then the `positions` may be those of some consecutive runs, from the `first` on.
        """
        offsets = np.append(0, np.cumsum(ends - starts))
        series = index.series[first : first + len(positions)]
        runs: Ints | slice = slice(None)
        if crop:
            runs = np.flatnonzero((positions >= starts[series]) & (positions < ends[series]))
            if len(runs) < len(series):
                series, positions = series[runs], positions[runs]
            runs += first
        slots = (offsets[:-1] - starts)[series]  # `take` would copy `series` to int64
        slots += positions
        if index.bounds is None:
            return cls(starts, offsets, runs, slots, None)
        lengths = np.minimum(np.diff(index.bounds)[runs], ends[series] - positions)
        return cls(starts, offsets, index.bounds[:-1][runs], slots, lengths)

    @cached_property
    def rows(self) -> Ints | slice:
        if self.lengths is None or isinstance(self.first_rows, slice):
            return self.first_rows
        return concatenate_ranges(self.first_rows, self.lengths)

    @cached_property
    def slots(self) -> Ints:
        if self.lengths is None:
            return self.first_slots
        return concatenate_ranges(self.first_slots, self.lengths)

    @cached_property
    def present(self) -> Bools:
        """Whether each slot has a row."""
        if self._block is not None:
            return np.broadcast_to(True, int(self.offsets[-1]))
        present = np.zeros(self.offsets[-1], bool)
        present[self.slots] = True
        return present

    @cached_property
    def duplicates(self) -> Ints:
        """Which of the `rows` share their slot with another."""
        first = self.first_slots
        last = first if self.lengths is None else first + self.lengths - 1
        if (first[1:] > last[:-1]).all():
            return first[:0]
        dense = self.offsets[-1] <= _MAX_SLOTS_PER_ROW * len(self.slots)
        if dense and np.count_nonzero(self.present) == len(self.slots):
            return first[:0]
        ordered = np.sort(self.slots)
        return np.flatnonzero(np.isin(self.slots, ordered[1:][ordered[1:] == ordered[:-1]]))

    @property
    def merged(self) -> Ints:
        """[N]: how many rows each series loses to merging."""
        if not len(self.duplicates):
            return np.zeros(len(self.starts), np.int64)
        slots = np.sort(self.slots[self.duplicates])
        return np.diff(np.searchsorted(slots[1:][slots[1:] == slots[:-1]], self.offsets))

    def values(self, table: Table, numbers: Mapping[str, Floats]) -> Floats:
        """[slots]. Rows that are in their places already are not copied."""
        column = numbers[str(table.target_col)]
        if self._block is not None:
            return column[self._block]
        values = np.empty(self.offsets[-1])
        if len(self.slots) < len(values) or len(self.duplicates):
            values.fill(0.0 if table.gaps == "zero" else np.nan)
        self._write(values, column, table.duplicates)
        return values

    def inputs(self, table: Table, numbers: Mapping[str, Floats], names: Sequence[str]) -> Floats:
        """[slots, names]. Categories have no mean: of several, the largest code is kept."""
        inputs = np.full((self.offsets[-1], len(names)), np.nan)
        for column, name in zip(inputs.T, names, strict=True):
            rule = "max" if name in table.categorical else "mean"
            self._write(column, numbers[name], "last" if table.duplicates == "last" else rule)
            if name in (table.zero_if_empty or ()):
                column[np.isnan(column) & (self.present | (table.gaps == "zero"))] = 0
        return inputs

    def duplicate_faults(self, index: RowIndex, table: Table, grid: Grid) -> list[Fault]:
        """Of each series, unless `duplicates=` merges them."""
        if table.duplicates != "error" or not len(self.duplicates):
            return []
        order = self.duplicates[np.argsort(self.slots[self.duplicates], kind="stable")]
        slots = self.slots[order]
        firsts = np.searchsorted(slots, self.offsets)

        def describe(series: int) -> str:
            pair: Indices = order[firsts[series] :][:2]
            rows = pair if isinstance(self.rows, slice) else self.rows[pair]
            step = slots[firsts[series]] - self.offsets[series]
            stamp = grid.stamps(self.starts[series] + step)[0]
            rules = ", ".join(option("duplicates", rule) for rule in ("sum", "mean"))
            advice = f"pass {rules} or {option('duplicates', 'last')}"
            if _may_be_a_clock_change(stamp):
                advice += f", or {option('timezone')} if the clocks went back then"
            if len(index.keys) == 1 and index.strict:
                advice += f", or {option('id_col')} if there are several series"
            return f"has several rows for {format_time(stamp)}{index.cite(rows)}: {advice}"

        return faults_where(np.diff(firsts) > 0, describe)

    @cached_property
    def _block(self) -> slice | None:
        """The rows, if they fill the slots in order."""
        if self.lengths is None or isinstance(self.first_rows, slice) or not len(self.lengths):
            return None
        first, edges = int(self.first_rows[0]), np.append(0, np.cumsum(self.lengths))
        in_place = (self.first_slots == edges[:-1]) & (self.first_rows == first + edges[:-1])
        fills = edges[-1] == self.offsets[-1] and in_place.all()
        return slice(first, first + edges[-1]) if fills else None

    def _write(self, into: Floats, column: Floats, rule: str) -> None:
        """Merging passes over missing values."""
        values = column[self.rows]
        into[self.slots] = values
        if not len(self.duplicates):
            return
        rows = self.duplicates[~np.isnan(values[self.duplicates])]
        slots, values = self.slots[rows], values[rows]
        # A sum's bits must not depend on the order of the rows, nor on other series, as pandas' do.
        order = np.lexsort((slots,) if rule == "last" else (values, slots))
        slots, groups, counts = np.unique(slots[order], return_inverse=True, return_counts=True)
        if rule in ("last", "max"):
            into[slots] = values[order][np.cumsum(counts) - 1]
        else:
            into[slots] = np.bincount(groups, values[order]) / (counts if rule == "mean" else 1)


def _may_be_a_clock_change(stamp: object) -> bool:
    if not isinstance(stamp, pd.Timestamp) or stamp.tz is not None:
        return False
    return stamp.month in (3, 4, 9, 10, 11) and stamp.hour in (1, 2, 3, 23)

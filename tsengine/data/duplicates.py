"""Rows in their slots, where there may be several for one series and time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.data.parse.rows import Rows
from tsengine.data.table import Table
from tsengine.errors import InputError, option


@dataclass(frozen=True)
class Placement:
    """Where rows go in a panel. Those that share a slot are merged."""

    slots: Ints  # [rows]
    present: Bools  # [slots in the panel]
    repeated: Ints  # the rows that share their slot with another
    merged: Ints  # [N], how many rows each series loses by that

    @classmethod
    def of(cls, slots: Ints, offsets: Ints) -> Self:
        present = np.zeros(offsets[-1], bool)
        present[slots] = True
        repeated = slots[:0]
        if np.count_nonzero(present) < len(slots):
            repeated = np.flatnonzero(np.bincount(slots)[slots] > 1)
        surplus = np.delete(repeated, np.unique(slots[repeated], return_index=True)[1])
        owners = np.searchsorted(offsets, slots[surplus], side="right") - 1
        return cls(slots, present, repeated, np.bincount(owners, minlength=len(offsets) - 1))

    def spread(self, table: Table, column: Callable[[str], Floats]) -> tuple[Floats, Floats]:
        """The panel's values and inputs. `column` gives the rows' numbers under a name."""
        values = np.full(len(self.present), 0.0 if table.gaps == "zero" else np.nan)
        self._write(values, column(str(table.target_col)), table.duplicates)
        return values, self.inputs(table, column)

    def inputs(self, table: Table, column: Callable[[str], Floats]) -> Floats:
        inputs = np.full((len(self.present), len(table.inputs)), np.nan)
        rule = "last" if table.duplicates == "last" else "mean"
        for channel, name in enumerate(table.inputs):
            self._write(inputs[:, channel], column(name), rule)
        return inputs

    def _write(self, into: Floats, values: Floats, how: str) -> None:
        into[self.slots] = values
        if len(self.repeated):
            _merge(into, self.slots[self.repeated], values[self.repeated], how)


def _merge(into: Floats, slots: Ints, values: Floats, how: str) -> None:
    """Writes one value to each slot. Missing values are passed over."""
    if how != "last":  # a sum's bits must not depend on the order of the rows
        order = np.lexsort((values, slots))
        slots, values = slots[order], values[order]
    groups = pd.Series(values).groupby(slots)
    merged = groups.sum(min_count=1) if how == "sum" else groups.agg(how)
    into[merged.index.to_numpy()] = merged.to_numpy()


def refusal(rows: Rows, first: int, second: int) -> ValueError:
    message = (
        f"rows {first + 1} and {second + 1} are both for {rows.place(first)}: pass"
        f" {option('duplicates', 'sum')}, {option('duplicates', 'mean')} or"
        f" {option('duplicates', 'last')}"
    )
    stamp = rows.times.stamps[int(rows.times.codes[first])]
    if _may_be_a_clock_change(stamp):
        message += f", or {option('timezone')} if the clocks went back then"
    if len(rows.keys) == 1:
        message += f", or {option('id_col')} if there are several series"
    return InputError(message)


def _may_be_a_clock_change(stamp: object) -> bool:
    if not isinstance(stamp, pd.Timestamp) or stamp.tz is not None:
        return False
    return stamp.month in (3, 4, 9, 10, 11) and stamp.hour in (1, 2, 3, 23)

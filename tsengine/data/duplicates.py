"""Several rows for one series and time."""

import numpy as np
import pandas as pd

from tsengine.data.arrays import Floats, Ints
from tsengine.data.rows import Rows


def repeated_rows(slots: Ints) -> Ints:
    """The rows that share their slot with another."""
    return np.flatnonzero(np.bincount(slots)[slots] > 1)


def merge(into: Floats, slots: Ints, values: Floats, how: str) -> None:
    """Writes one value to each slot. Missing values are passed over."""
    if how != "last":  # a sum's bits must not depend on the order of the rows
        order = np.lexsort((values, slots))
        slots, values = slots[order], values[order]
    groups = pd.Series(values).groupby(slots)
    merged = groups.sum(min_count=1) if how == "sum" else groups.agg(how)
    into[merged.index.to_numpy()] = merged.to_numpy()


def refusal(rows: Rows, first: int, second: int) -> ValueError:
    message = (
        f"rows {first + 1} and {second + 1} are both for {rows.place(first)}: "
        f'pass duplicates="sum", duplicates="mean" or duplicates="last"'
    )
    stamp = rows.times.stamps[int(rows.times.codes[first])]
    if _may_be_a_clock_change(stamp):
        message += ", or timezone= if the clocks went back then"
    if len(rows.keys) == 1:
        message += ", or id_col= if there are several series"
    return ValueError(message)


def _may_be_a_clock_change(stamp: object) -> bool:
    if not isinstance(stamp, pd.Timestamp) or stamp.tz is not None:
        return False
    return stamp.month in (3, 4, 9, 10, 11) and stamp.hour in (1, 2, 3, 23)

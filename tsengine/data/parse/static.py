"""Columns that hold one value for each series."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Indices, Ints
from tsengine.data.frames import Column


def value_per_series(column: Column, series: Indices, count: int) -> tuple[Column, Ints]:
    """The value of each of `count` series, and the rows that differ. Empty cells take no part."""
    given = np.flatnonzero(~np.asarray(pc.is_null(column, nan_is_null=True)))
    chosen = np.full(count, -1)
    chosen[series[given]] = given
    values = column.take(pa.array(chosen, mask=chosen < 0))
    if not len(given):
        return values, given
    return values, given[np.asarray(pc.not_equal(column.take(given), values.take(series[given])))]

"""Where one series' rows end and the next one's begin."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Bools, Ints
from tsengine.data.frames import Column, decoded


def runs(rows: pa.Table, id_cols: Sequence[str]) -> tuple[Ints, pa.Table]:
    """Where each run of equal ids starts, and then the total; and the ids of each run."""
    heads, keys, row = [], [], 0
    for batch in rows.select(id_cols).to_batches():
        heads.append(row + (own := _heads(batch.columns)))
        keys.append(pa.table([decoded(column.take(own)) for column in batch.columns], id_cols))
        row += len(batch)
    # Each batch has a dictionary of its own, so runs that meet at its edge are joined by value.
    joined = pa.concat_tables(keys).combine_chunks()
    distinct = _heads([column.chunk(0) for column in joined.columns])
    return np.append(np.concatenate(heads)[distinct], row), joined.take(distinct)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The numbers of each range in turn."""
    numbers = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def _heads(columns: list[Column]) -> Ints:
    changes = _changes(columns[0])
    for column in columns[1:]:
        changes |= _changes(column)
    return np.append(0, np.flatnonzero(changes) + 1)[: len(columns[0])]


def _changes(column: Column) -> Bools:
    if pa.types.is_dictionary(column.type):
        column = column.indices
    if pa.types.is_integer(column.type) and not column.null_count:
        numbers = column.to_numpy()
        return np.asarray(numbers[1:] != numbers[:-1])
    absent = np.asarray(pc.is_null(column, nan_is_null=True))
    differs = np.asarray(pc.not_equal(column[1:], column[:-1]).fill_null(True))
    return np.asarray(differs & ~(absent[1:] & absent[:-1]))

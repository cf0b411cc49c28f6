"""The sample of series on which all that is pooled is settled."""

from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import Panel
from tsengine.data.arrays import Ints
from tsengine.data.frames import decoded
from tsengine.data.parse.ids import labels_of, seeds_of
from tsengine.errors import InputError, option
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import ParquetDataset, RowRange
from tsengine.jobs.input.index import SAMPLE_ROWS, ShardIndex
from tsengine.jobs.reading import Columns, Reading
from tsengine.jobs.runs import ranges
from tsengine.jobs.series import Series


def read_sample(
    dataset: ParquetDataset, found: ShardIndex, columns: Columns, context: JobContext
) -> pa.Table:
    starts, lengths = found.sample["row"].to_numpy(), found.sample["length"].to_numpy()
    parts = [slice(*pair) for pair in pairwise(np.searchsorted(starts, found.boundaries))]
    tasks = [
        (
            dataset.row_range(int(firsts[0]), int(firsts[-1] + counts[-1])),
            firsts - firsts[0],
            counts,
        )
        for firsts, counts in ((starts[part], lengths[part]) for part in parts)
        if len(firsts)
    ]
    advance, pieces = context.stage("Sampling", "rows", int(lengths.sum())), []
    for piece in context.pool.map(partial(_picked, columns), tasks):
        pieces.append(piece)
        advance(len(piece))
    return pa.concat_tables(pieces)


def _picked(columns: Columns, task: tuple[RowRange, Ints, Ints]) -> pa.Table:
    span, starts, lengths = task
    rows, pieces, first = ranges(starts, lengths), [], 0
    for batch in span.batches(columns.names, columns.coded):
        own = rows[slice(*np.searchsorted(rows, [first, first + len(batch)]))]
        pieces.append(_compact(batch.take(own - first)))
        first += len(batch)
    return pa.concat_tables(piece for piece in pieces if len(piece))


def _compact(rows: pa.Table) -> pa.Table:
    """Without the ids of other series in its dictionaries."""
    columns = [
        decoded(column).dictionary_encode() if pa.types.is_dictionary(column.type) else column
        for column in rows.columns
    ]
    return pa.table(columns, schema=rows.schema)


def sample_panel(rows: pa.Table, reading: Reading, h: int) -> Panel:
    """In the order of its ids, as a forecaster would have it, whatever the order of the rows."""
    series = Series(rows, reading, h)
    sound = np.flatnonzero(series.faults.sound())
    if not len(sound):
        first = labels_of(series.keys)[0].as_py()
        raise InputError(
            f"none of the {len(series):,} series that were sampled can be read. "
            f"Series {first!r}, for one: {series.faults.reasons[0]}"
        )
    by_seed = sound[np.argsort(seeds_of(labels_of(series.keys.take(sound))), kind="stable")]
    steps = np.cumsum((series.ends - series.starts)[by_seed])
    if steps[0] > 2 * SAMPLE_ROWS:
        raise MemoryError(
            f"a series spans {steps[0]:,} steps: check the times, {option('freq')} and"
            f" {option('as_of')}"
        )
    if not steps[-1]:
        raise InputError(f"{option('as_of', reading.table.as_of)} is before the first time")
    panel = series.panel(np.sort(by_seed[: max(1, np.searchsorted(steps, SAMPLE_ROWS, "right"))]))
    order = pc.sort_indices(panel.keys, [(name, "ascending") for name in panel.keys.column_names])
    return panel.take(order.to_numpy())

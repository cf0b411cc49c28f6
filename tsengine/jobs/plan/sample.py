"""The sample of series from which the schema is inferred and the shared models are fitted."""

from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import Panel, Table
from tsengine.data.arrays import Ints, concatenate_ranges
from tsengine.data.frames import decoded
from tsengine.data.infer.schema import TableSchema
from tsengine.data.panel_builder import PanelBuilder
from tsengine.data.parse.ids import labels_of, seeds_of
from tsengine.errors import InputError, option
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import ParquetDataset, RowRange
from tsengine.jobs.input.shard_index import SAMPLE_ROWS, ShardIndex


def read_sample(
    dataset: ParquetDataset, index: ShardIndex, table: Table, context: JobContext
) -> pa.Table:
    starts, lengths = index.sample["row"].to_numpy(), index.sample["length"].to_numpy()
    tasks, stops = [], starts + lengths
    for a, b in pairwise(np.unique(np.searchsorted(starts, index.boundaries))):
        row_range = dataset.row_range(int(starts[a]), int(stops[b - 1]))
        tasks.append((row_range, starts[a:b], lengths[a:b]))
    advance, pieces = context.stage("Sampling", "rows", int(lengths.sum())), []
    for piece in context.pool.map(partial(_read_series, table), tasks):
        pieces.append(piece)
        advance(len(piece))
    return pa.concat_tables(pieces)


def _read_series(table: Table, task: tuple[RowRange, Ints, Ints]) -> pa.Table:
    row_range, starts, lengths = task
    rows, pieces, first = concatenate_ranges(starts - starts[0], lengths), [], 0
    for batch in row_range.batches(table.used_cols, table.key_cols):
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


def sample_panel(rows: pa.Table, schema: TableSchema, h: int) -> Panel:
    """In the order of its ids, as a forecaster would have it, whatever the order of the rows."""
    builder = PanelBuilder.of_grouped(rows, schema, h)
    labels, valid = labels_of(builder.index.keys), np.flatnonzero(builder.index.valid)
    if not len(valid):
        raise InputError(
            f"none of the {len(labels):,} series that were sampled can be read. "
            f"Series {labels[0].as_py()!r}, for one: {builder.index.invalid[0]}"
        )
    by_seed = valid[np.argsort(seeds_of(labels.take(valid)), kind="stable")]
    steps = np.cumsum((builder.ends - builder.starts)[by_seed])
    if steps[0] > 2 * SAMPLE_ROWS:
        raise MemoryError(
            f"a series spans {steps[0]:,} steps: check the times, {option('freq')} and"
            f" {option('as_of')}"
        )
    if not steps[-1]:
        raise InputError(f"{option('as_of', schema.table.as_of)} is before the first time")
    panel = builder.build(np.sort(by_seed[: max(1, np.searchsorted(steps, SAMPLE_ROWS, "right"))]))
    order = pc.sort_indices(panel.keys, [(name, "ascending") for name in panel.keys.column_names])
    return panel.take(order.to_numpy())

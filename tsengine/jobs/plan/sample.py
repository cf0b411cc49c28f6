"""The sample of series from which the schema is inferred and the shared models are fitted."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import Panel, Table
from tsengine.data.arrays import Ints
from tsengine.data.infer.schema import TableSchema
from tsengine.data.panel_builder import PanelBuilder
from tsengine.data.parse.ids import labels_of, seeds_of
from tsengine.errors import InputError, option
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.grouping import GroupedDataset, ShardRows
from tsengine.jobs.input.shard_index import ShardIndex

# These must fit, in any order, in the smallest memory limit.
SAMPLE_ROWS = 2_500_000
_SAMPLE_VALUES = 8_000_000  # with many inputs, fewer rows


def read_sample(
    dataset: GroupedDataset, index: ShardIndex, table: Table, context: JobContext
) -> pa.Table:
    chosen = _within_limit(index.candidates["length"].to_numpy(), table)
    sample = index.candidates.take(chosen).sort_by("row")
    starts, lengths = sample["row"].to_numpy(), sample["length"].to_numpy()
    tasks, stops = [], starts + lengths
    for a, b in pairwise(np.unique(np.searchsorted(starts, index.boundaries))):
        rows = dataset.row_range(int(starts[a]), int(stops[b - 1]))
        tasks.append((rows, starts[a:b], lengths[a:b]))
    advance, pieces = context.stage("Sampling", "rows", int(lengths.sum())), []
    with context.workers(dataset.footprint.of_shard(index.largest_shard)) as pool:
        for piece in pool.map(_read_series, tasks):
            pieces.append(piece)
            advance(len(piece))
    return pa.concat_tables(pieces)


def _read_series(task: tuple[ShardRows, Ints, Ints]) -> pa.Table:
    rows, starts, lengths = task
    return rows.read_series(starts, lengths)


def _within_limit(lengths: Ints, table: Table) -> Ints:
    """The first series that fit, and at least one. Unusually long ones do not crowd others out."""
    limit = min(SAMPLE_ROWS, _SAMPLE_VALUES // len(table.value_cols))
    series = np.arange(len(lengths))
    if lengths.sum(dtype=np.float64) > limit:
        series = series[lengths <= max(limit / 100, 10 * np.quantile(lengths, 0.5, method="lower"))]
    return series[: max(1, np.searchsorted(np.cumsum(lengths[series]), limit, side="right"))]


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
    steps = (builder.ends - builder.starts)[by_seed]
    if not steps.any():
        raise InputError(f"{option('as_of', schema.table.as_of)} is before the first time")
    chosen = _within_limit(steps, schema.table)
    if steps[chosen[0]] > 2 * max(SAMPLE_ROWS, len(rows)):
        raise MemoryError(
            f"a series spans {steps[chosen[0]]:,} steps: check the times, {option('freq')} and"
            f" {option('as_of')}"
        )
    panel = builder.build(np.sort(by_seed[chosen]))
    order = pc.sort_indices(panel.keys, [(name, "ascending") for name in panel.keys.column_names])
    return panel.take(order.to_numpy())

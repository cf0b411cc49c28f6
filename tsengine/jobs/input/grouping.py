"""Groups the rows by series: they are read in place if they are grouped, or else partitioned."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tsengine.jobs.context import JobContext
from tsengine.jobs.input import ingest
from tsengine.jobs.input.dataset import BATCH_ROWS, ParquetDataset, RowRange
from tsengine.jobs.input.files import File
from tsengine.jobs.input.id_hash import MAX_BUCKETS
from tsengine.jobs.input.partitioned import Bucket, BucketRange, PartitionedDataset
from tsengine.jobs.input.shard_index import ShardIndex, index_buckets, index_in_place
from tsengine.jobs.input.spill import write_spill
from tsengine.jobs.output.folder import write_json
from tsengine.jobs.run.memory import Footprint

GroupedDataset: TypeAlias = ParquetDataset | PartitionedDataset
ShardRows: TypeAlias = RowRange | BucketRange

_LARGEST_GROUP = 8 * BATCH_ROWS  # a task decodes its row group from the start
_BATCH_ROWS = 1 << 17  # are reordered at once; a million miss the cache, and take thrice as long
_SLICE_ROWS = 512  # of a batch in each bucket, so that slicing costs little
_SPILL_OVERHEAD = 1.25  # memory for each byte of rows that wait to be written


def group_by_series(
    dataset: ParquetDataset, id_cols: Sequence[str], context: JobContext
) -> tuple[GroupedDataset, ShardIndex]:
    if max(dataset.row_groups) > _LARGEST_GROUP:
        dataset = ingest.rewritten(dataset, [pa.table] * len(dataset.files), "cut", context)
    if not context.folder.partitioning.exists():
        rows = min(len(dataset), context.shard_rows(dataset.footprint))
        context.budget.require_shard(rows, dataset.footprint)
        if index := index_in_place(dataset, id_cols, context):
            return dataset, index
        write_json(context.folder.partitioning, _layout(dataset, context))
    layout = json.loads(context.folder.partitioning.read_bytes())  # a resumed job keeps its own
    files = _partition(dataset, id_cols, layout["cuts"], layout["buckets"], context)
    buckets = [Bucket(files, number, layout["buckets"]) for number in range(layout["buckets"])]
    footprint = Footprint(dataset.footprint.row)
    offsets, index = index_buckets(buckets, len(dataset), footprint, context)
    return PartitionedDataset(files, offsets, footprint), index


def _layout(dataset: ParquetDataset, context: JobContext) -> dict[str, object]:
    """A bucket is about a shard. A spill file takes as much memory, and so holds more rows."""
    rows, width = context.shard_rows(dataset.footprint), dataset.footprint.row
    with context.workers() as pool:
        share = -(-len(dataset) // (2 * pool.workers))
    spilled = min(
        max(rows, share), int(Footprint(width).of_shard(rows) / (_SPILL_OVERHEAD * width))
    )
    buckets = min(MAX_BUCKETS, -(-len(dataset) // rows))
    return {"cuts": dataset.split_points(spilled), "buckets": buckets}


def _partition(
    dataset: ParquetDataset,
    id_cols: Sequence[str],
    cuts: list[int],
    buckets: int,
    context: JobContext,
) -> list[File]:
    spills, sizes = [context.folder.spill(n) for n in range(len(cuts) - 1)], np.diff(cuts)
    missing = np.array([not spill.exists() for spill in spills])
    task_bytes = int(_SPILL_OVERHEAD * dataset.footprint.row * sizes[missing].max(initial=0))
    task_bytes += dataset.footprint.reader
    context.budget.require("partitioning", task_bytes, "start a new job")
    ranges = zip(pairwise(cuts), spills, missing, strict=True)
    batch = max(_BATCH_ROWS, _SLICE_ROWS * buckets)
    tasks = ((dataset.row_range(*edges, batch), spill) for edges, spill, wanted in ranges if wanted)
    advance = context.stage("Partitioning", "rows", len(dataset), int(sizes[~missing].sum()))
    with context.workers(task_bytes) as pool:
        for rows in pool.map(partial(write_spill, id_cols, buckets), tasks):
            advance(rows)
    return [File.at(spill) for spill in spills]

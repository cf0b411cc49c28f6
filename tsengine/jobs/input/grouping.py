"""Groups the rows by series: they are read in place if they are grouped, or else partitioned."""

from collections.abc import Sequence
from typing import TypeAlias

import pyarrow as pa

from tsengine.jobs.context import JobContext
from tsengine.jobs.input import ingest
from tsengine.jobs.input.dataset import BATCH_ROWS, ParquetDataset, RowRange
from tsengine.jobs.input.partitioned import BucketRange, PartitionedDataset
from tsengine.jobs.input.partitioning import partition
from tsengine.jobs.input.shard_index import ShardIndex, index_buckets, index_in_place
from tsengine.jobs.run.memory import Footprint

GroupedDataset: TypeAlias = ParquetDataset | PartitionedDataset
ShardRows: TypeAlias = RowRange | BucketRange

_LARGEST_GROUP = 8 * BATCH_ROWS  # a task decodes its row group from the start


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
    spills, footprint = partition(dataset, id_cols, context), Footprint(dataset.footprint.row)
    buckets = list(map(spills.bucket, range(spills.partitions * spills.fan_out)))
    offsets, index = index_buckets(buckets, len(dataset), footprint, context)
    return PartitionedDataset(spills, offsets, footprint), index

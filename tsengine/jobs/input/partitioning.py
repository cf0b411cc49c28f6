"""The passes that write an input's rows to spill files, by a hash of their ids.

A pass writes a segment for each spill file and bucket, and both grow with the input. So a large
input takes two: one into a few partitions, and one that splits each of those into its buckets.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import ParquetDataset, RowRange
from tsengine.jobs.input.files import File
from tsengine.jobs.input.id_hash import MAX_BUCKETS
from tsengine.jobs.input.partitioned import Bucket, SpillFiles
from tsengine.jobs.input.spill import write_spill
from tsengine.jobs.location import Location
from tsengine.jobs.output.folder import write_json
from tsengine.jobs.run.memory import Footprint

_ONE_PASS_BUCKETS = 512  # with more, the small segments cost more than a second pass
_BATCH_ROWS = 1 << 17  # are reordered at once; a million miss the cache, and take thrice as long
_SLICE_ROWS = 512  # of a batch in each bucket, so that slicing costs little
_SPILL_OVERHEAD = 1.25  # memory for each byte of rows that wait to be written


@dataclass(frozen=True)
class _Layout:
    """It is saved, as a resumed job may have another shard size."""

    cuts: list[int]  # the first input row of each spill file, and then the total
    partitions: int  # 1 if there is one pass
    fan_out: int  # the buckets in each partition

    @classmethod
    def of(cls, dataset: ParquetDataset, context: JobContext) -> Self:
        """A bucket is about a shard. A spill file takes as much memory, and so holds more rows."""
        rows, width = context.shard_rows(dataset.footprint), dataset.footprint.row
        with context.workers() as pool:
            share = math.ceil(len(dataset) / (2 * pool.workers))
        fitting = int(Footprint(width).of_shard(rows) / (_SPILL_OVERHEAD * width))
        cuts = dataset.split_points(min(max(rows, share), fitting))
        buckets = min(MAX_BUCKETS, math.ceil(len(dataset) / rows))
        partitions = 1 if buckets <= _ONE_PASS_BUCKETS else math.ceil(math.sqrt(buckets))
        return cls(cuts, partitions, math.ceil(buckets / partitions))


@dataclass(frozen=True)
class _Passes:
    dataset: ParquetDataset
    id_cols: Sequence[str]
    layout: _Layout
    context: JobContext

    def split_input(self, kind: str, buckets: int) -> list[File]:
        cuts, batch = self.layout.cuts, max(_BATCH_ROWS, _SLICE_ROWS * buckets)
        ranges = [self.dataset.row_range(*edges, batch) for edges in pairwise(cuts)]
        spills = self._spills(kind, len(ranges))
        self._write("Partitioning", ranges, np.diff(cuts).tolist(), spills, buckets, buckets)
        return list(map(File.at, spills))

    def split_twice(self) -> list[File]:
        """A second task takes its partition from as many files as give it one file's rows."""
        count, fan_out, cuts = self.layout.partitions, self.layout.fan_out, self.layout.cuts
        firsts = range(0, len(cuts) - 1, count)
        spills = self._spills("spill", count * len(firsts))
        if not all(spill.exists() for spill in spills):
            files = self.split_input("coarse", count)
            sources = [Bucket(files[n : n + count], p, count) for p in range(count) for n in firsts]
            totals = np.diff([*cuts[:-1:count], cuts[-1]]).tolist()
            sizes = [(total + p) // count for p in range(count) for total in totals]
            self._write("Repartitioning", sources, sizes, spills, count * fan_out, fan_out)
        for spill in self._spills("coarse", len(cuts) - 1):
            spill.remove()
        return list(map(File.at, spills))

    def _spills(self, kind: str, count: int) -> list[Location]:
        return [self.context.folder.spill(kind, number) for number in range(count)]

    def _write(
        self,
        stage: str,
        sources: Sequence[RowRange | Bucket],
        sizes: list[int],
        spills: list[Location],
        buckets: int,
        fan_out: int,
    ) -> None:
        """Writes the spill files that an earlier run did not. `sizes` are the sources' rows."""
        context, footprint = self.context, self.dataset.footprint
        done = set(context.folder.scratch.names())
        missing = [number for number, spill in enumerate(spills) if spill.name not in done]
        left = [sizes[number] for number in missing]
        task_bytes = footprint.reader + int(_SPILL_OVERHEAD * footprint.row * max(left, default=0))
        context.budget.require("partitioning", task_bytes, "start a new job")
        advance = context.stage(stage, "rows", sum(sizes), sum(sizes) - sum(left))
        write = partial(write_spill, self.id_cols, buckets, fan_out)
        with context.workers(task_bytes) as pool:
            written = pool.map(write, ((sources[n].batches, spills[n]) for n in missing))
            for _, rows in zip(written, left, strict=True):
                advance(rows)


def partition(dataset: ParquetDataset, id_cols: Sequence[str], context: JobContext) -> SpillFiles:
    if not (saved := context.folder.partitioning).exists():
        write_json(saved, asdict(_Layout.of(dataset, context)))
    layout = _Layout(**json.loads(saved.read_bytes()))
    passes = _Passes(dataset, id_cols, layout, context)
    if layout.partitions == 1:
        return SpillFiles(passes.split_input("spill", layout.fan_out), 1, layout.fan_out)
    return SpillFiles(passes.split_twice(), layout.partitions, layout.fan_out)

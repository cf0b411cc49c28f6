"""One pass over the ids, which finds every series and splits them into shards."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, starmap
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tsengine.data.arrays import Ints
from tsengine.data.parse.ids import labels_of, seeds_of
from tsengine.data.parse.runs import id_runs
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import ParquetDataset, RowRange
from tsengine.jobs.input.partitioned import Bucket
from tsengine.jobs.output.parquet import parquet_writer, read_batches
from tsengine.jobs.run.memory import Footprint

# A forecaster fits on the 10,000 usable series of lowest seed, which these include.
SAMPLE_SERIES = 11_000

_PROBED_ROWS = 1 << 12
_HASHED_BYTES = 1 << 18  # of ids at once; hashing takes 40 bytes of memory for each
_SEED_BYTES = 32  # in a list, joined, sorted, and some to spare
_SHARD_SLACK = 1.25  # buckets differ by chance, and a slightly larger one stays whole
_INDEX = pa.schema(
    {"row": pa.int64(), "length": pa.int64(), "seed": pa.int64(), "label": pa.large_string()}
)


@dataclass
class ShardIndex:
    """It also writes a row for each series to the folder's index, for joins by id."""

    writer: pq.ParquetWriter
    boundaries: list[int] = field(default_factory=lambda: [0])  # each shard's first row; the total
    series: list[int] = field(default_factory=list)  # in each shard
    candidates: pa.Table = field(default_factory=_INDEX.empty_table)  # for the sample, by seed

    @classmethod
    @contextmanager
    def writing(cls, context: JobContext) -> Iterator[Self]:
        options = {"use_dictionary": False, "write_statistics": False}
        with parquet_writer(context.folder.index, _INDEX, **options) as writer:
            yield cls(writer)

    @property
    def largest_shard(self) -> int:
        return int(np.diff(self.boundaries).max())

    def add(self, shard: pa.Table) -> int:
        """Returns its number of rows."""
        self.writer.write_table(shard)
        self.boundaries.append(self.boundaries[-1] + (rows := pc.sum(shard["length"]).as_py()))
        self.series.append(len(shard))
        if len(self.candidates) == SAMPLE_SERIES:
            shard = shard.filter(shard["seed"].to_numpy() <= self.candidates["seed"][-1].as_py())
        both = pa.concat_tables([self.candidates, shard])
        self.candidates = both.take(
            np.argsort(both["seed"].to_numpy(), kind="stable")[:SAMPLE_SERIES]
        )
        return int(rows)


def index_in_place(
    dataset: ParquetDataset, id_cols: Sequence[str], context: JobContext
) -> ShardIndex | None:
    """None if some series may have rows in two places."""
    if _series_of(id_cols, dataset.row_range(0, min(len(dataset), _PROBED_ROWS))) is None:
        return None
    rows = context.shard_rows(dataset.footprint)
    ranges = starmap(dataset.row_range, pairwise(dataset.split_points(rows)))
    advance = context.stage("Indexing", "rows", len(dataset))
    task_bytes = dataset.footprint.of_shard(rows)
    limit = max(2, context.budget.available // task_bytes)  # at worst, a series for every two rows
    with (
        context.workers(task_bytes) as pool,
        closing(pool.map(partial(_series_of, id_cols), ranges, limit)) as pieces,
        ShardIndex.writing(context) as index,
    ):
        for shard in _whole_series(pieces):
            if shard is None:
                return None
            advance(index.add(shard))
            if (np.diff(index.candidates["seed"]) == 0).any():
                return None  # the sample shows most ungrouped inputs long before the end
    return None if _has_duplicates(sum(index.series), context) else index


def index_buckets(
    buckets: list[Bucket], total: int, footprint: Footprint, context: JobContext
) -> tuple[list[int], ShardIndex]:
    """Also returns the row at which each bucket starts, and then the total."""
    rows, offsets = context.shard_rows(footprint), [0]
    advance = context.stage("Indexing", "rows", total)
    task_bytes = footprint.of_shard(total // len(buckets))
    with context.workers(task_bytes) as pool, ShardIndex.writing(context) as index:
        for series in pool.map(_series_in, buckets):
            starts, size = series["row"].to_numpy(), pc.sum(series["length"]).as_py() or 0
            series = series.set_column(0, "row", pa.array(starts + offsets[-1]))
            shards = starts * int(np.ceil(size / (_SHARD_SLACK * rows))) // max(1, size)
            for first, stop in pairwise(
                [*np.flatnonzero(np.diff(shards, prepend=-1)), len(series)]
            ):
                advance(index.add(series[first:stop]))
            offsets.append(offsets[-1] + size)
    return offsets, index


def _series_of(id_cols: Sequence[str], rows: RowRange) -> pa.Table | None:
    """A row for each run of equal ids. None if an id repeats, or if ids change on most rows."""
    bounds, keys = id_runs(rows.read(id_cols), id_cols)
    if 2 * len(keys) > max(_PROBED_ROWS - 1, bounds[-1]):
        return None
    series = _index_rows(rows.start + bounds, keys)
    return series if len(series["seed"].unique()) == len(series) else None


def _series_in(bucket: Bucket) -> pa.Table:
    return _index_rows(*bucket.series())


def _index_rows(bounds: Ints, keys: pa.Table) -> pa.Table:
    if not len(keys):
        return _INDEX.empty_table()
    labels = labels_of(keys)
    if labels.null_count:  # keys that lack a part still differ in the others
        parts = [labels_of(keys.select([name])).fill_null("\0") for name in keys.column_names]
        labels = pc.coalesce(labels, labels_of(pa.table(parts, keys.column_names)))
    size = max(1, _HASHED_BYTES * len(labels) // labels.nbytes)
    seeds = np.concatenate([seeds_of(labels[n : n + size]) for n in range(0, len(labels), size)])
    return pa.table([bounds[:-1], np.diff(bounds), seeds, labels], schema=_INDEX)


def _whole_series(pieces: Iterable[pa.Table | None]) -> Iterator[pa.Table | None]:
    """A series that continues in the next pieces is moved to the piece in which it starts."""
    current = None
    for piece in pieces:
        if piece is None:
            yield None
            return
        if current is not None and current["label"][-1].as_py() == piece["label"][0].as_py():
            lengths = current["length"].to_numpy().copy()
            lengths[-1] += piece["length"][0].as_py()
            current, piece = current.set_column(1, "length", pa.array(lengths)), piece[1:]
        if len(piece):
            if current is not None:
                yield current
            current = piece
    if current is not None:
        yield current


def _has_duplicates(count: int, context: JobContext) -> bool:
    """Compares as many seeds at a time as fit. A collision only costs needless partitioning."""
    rounds = -(-count * _SEED_BYTES // context.budget.available)
    for number in range(rounds):
        batches = (batch[0].to_numpy() for batch in read_batches([context.folder.index], ["seed"]))
        seeds = np.sort(np.concatenate([own[own % rounds == number] for own in batches]))
        if (seeds[1:] == seeds[:-1]).any():
            return True
    return False

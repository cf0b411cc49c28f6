"""Spill files as one table that is grouped by series: the buckets, one after another.

A bucket is grouped when it is read. Each series' rows keep the order that they had in the input.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Bools, Indices, Ints, concatenate_ranges
from tsengine.jobs.input.files import File
from tsengine.jobs.input.spill import Segment, encode_keys, stable_order
from tsengine.jobs.run.executors import between_steps
from tsengine.jobs.run.memory import Footprint


@dataclass(frozen=True)
class _Runs:
    """A run is the rows of one series in one segment."""

    keys: pa.Table  # [N]
    series: Indices  # [runs], segment after segment
    lengths: Ints  # [runs]
    edges: Ints  # [segments + 1], each one's first run

    @classmethod
    def of(cls, keys: Sequence[pa.Table], lengths: Sequence[Ints]) -> Self:
        """From those of each segment. In a table that comes by date, all often have the same."""
        same = all(own.equals(keys[0]) for own in keys)
        series, distinct = encode_keys(keys[0] if same else pa.concat_tables(keys))
        series = np.tile(series, len(keys)) if same else series
        return cls(distinct, series, np.concatenate(lengths), np.cumsum([0, *map(len, keys)]))

    @cached_property
    def bounds(self) -> Ints:
        """[N + 1]: where each series starts, once the bucket is grouped."""
        totals = np.bincount(self.series, self.lengths, len(self.keys)).astype(np.int64)
        return np.append(0, np.cumsum(totals))


@dataclass(frozen=True)
class Bucket:
    """The rows of some series, in some spill files. It is small enough to send with a task."""

    files: list[File]
    number: int
    count: int  # of the buckets in each file

    def series(self) -> tuple[Ints, pa.Table]:
        """Where each series starts, and then the total; and their keys."""
        runs = self._runs()
        return runs.bounds, runs.keys

    def batches(self) -> Iterator[pa.Table]:
        """The rows of each segment."""
        for segment in self._segments():
            (keys, lengths), rows = segment.series(), segment.values()
            ids = keys.take(np.repeat(np.arange(len(keys)), lengths))
            yield pa.table([*ids.columns, *rows.columns], ids.column_names + rows.column_names)

    def read(self, starts: Ints, stops: Ints) -> pa.Table:
        """The series that start in these ranges of rows, with their ids dictionary-encoded."""
        runs = self._runs()
        first, last = (np.searchsorted(runs.bounds, rows) for rows in (starts, stops))
        chosen = concatenate_ranges(first, last - first)
        wanted = np.bincount(chosen, minlength=len(runs.keys)).astype(bool)[runs.series]
        pieces = [
            _take_runs(segment.values(), runs.lengths[a:b], wanted[a:b])
            for segment, (a, b) in zip(self._segments(), pairwise(runs.edges), strict=True)
            if wanted[a:b].any()
        ]
        lengths = runs.lengths[wanted]
        order = stable_order(runs.series[wanted], len(runs.keys))
        rows = concatenate_ranges((np.cumsum(lengths) - lengths)[order], lengths[order])
        table = pc.take(pa.concat_tables(pieces), rows, boundscheck=False)
        keys = runs.keys.take(chosen)
        for name in keys.column_names:
            table = table.append_column(name, _repeated(keys[name], np.diff(runs.bounds)[chosen]))
        return table

    def _runs(self) -> _Runs:
        return _Runs.of(*zip(*map(Segment.series, self._segments()), strict=True))

    def _segments(self) -> Iterator[Segment]:
        for file in self.files:
            between_steps()
            yield Segment(file, self.number, self.count)


def _take_runs(rows: pa.Table, lengths: Ints, wanted: Bools) -> pa.Table:
    if wanted.all():
        return rows
    return rows.take(concatenate_ranges((np.cumsum(lengths) - lengths)[wanted], lengths[wanted]))


def _repeated(ids: pa.ChunkedArray, counts: Ints) -> pa.Array:
    if ids.type != pa.string():
        return ids.take(np.repeat(np.arange(len(ids)), counts))
    encoded = ids.combine_chunks().dictionary_encode()
    codes = np.repeat(encoded.indices.fill_null(-1).to_numpy(), counts)
    missing = codes < 0 if encoded.null_count else None
    return pa.DictionaryArray.from_arrays(codes, encoded.dictionary, missing, safe=False)


@dataclass(frozen=True)
class BucketRange:
    """Some consecutive series of a bucket."""

    bucket: Bucket
    offset: int  # the bucket's first row
    start: int
    stop: int

    def read(self) -> pa.Table:
        return self.read_series(np.array([self.start]), np.array([self.stop - self.start]))

    def read_series(self, starts: Ints, lengths: Ints) -> pa.Table:
        return self.bucket.read(starts - self.offset, starts + lengths - self.offset)


@dataclass(frozen=True)
class SpillFiles:
    files: list[File]  # partition after partition, and equally many of each
    partitions: int
    fan_out: int  # the buckets in each partition

    def bucket(self, number: int) -> Bucket:
        (partition, own), size = divmod(number, self.fan_out), len(self.files) // self.partitions
        return Bucket(self.files[partition * size : (partition + 1) * size], own, self.fan_out)


@dataclass(frozen=True)
class PartitionedDataset:
    spills: SpillFiles
    offsets: list[int]  # where each bucket starts, and then the total
    footprint: Footprint

    @property
    def files(self) -> list[File]:
        return self.spills.files

    @cached_property
    def schema(self) -> pa.Schema:
        return next(self.spills.bucket(0).batches()).schema

    def row_range(self, start: int, stop: int) -> BucketRange:
        """The rows must be whole series of one bucket."""
        number = bisect_right(self.offsets, start) - 1
        return BucketRange(self.spills.bucket(number), self.offsets[number], start, stop)

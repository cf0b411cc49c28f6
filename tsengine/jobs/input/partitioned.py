"""Spill files as one table that is grouped by series: the buckets, one after another.

A bucket is grouped when it is read. Each series' rows keep the order that they had in the input.
"""

from dataclasses import dataclass
from functools import cached_property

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

    @cached_property
    def bounds(self) -> Ints:
        """[N + 1]: where each series starts, once the bucket is grouped."""
        totals = np.bincount(self.series, self.lengths, len(self.keys)).astype(np.int64)
        return np.append(0, np.cumsum(totals))


@dataclass(frozen=True)
class Bucket:
    """The rows of some series, from every spill file. It is small enough to send with a task."""

    files: list[File]
    number: int
    count: int  # of all buckets

    def series(self) -> tuple[Ints, pa.Table]:
        """Where each series starts, and then the total; and their keys."""
        runs = self._runs()
        return runs.bounds, runs.keys

    def read(self, starts: Ints, stops: Ints) -> pa.Table:
        """The series that start in these ranges of rows, with their ids dictionary-encoded."""
        runs = self._runs()
        first, last = (np.searchsorted(runs.bounds, rows) for rows in (starts, stops))
        chosen = concatenate_ranges(first, last - first)
        wanted = np.bincount(chosen, minlength=len(runs.keys)).astype(bool)[runs.series]
        pieces = []
        for segment, a, b in zip(self._segments, runs.edges, runs.edges[1:], strict=False):
            between_steps()
            if wanted[a:b].any():
                pieces.append(_take_runs(segment.values(), runs.lengths[a:b], wanted[a:b]))
        lengths = runs.lengths[wanted]
        order = stable_order(runs.series[wanted], len(runs.keys))
        rows = concatenate_ranges((np.cumsum(lengths) - lengths)[order], lengths[order])
        table = pc.take(pa.concat_tables(pieces), rows, boundscheck=False)
        keys = runs.keys.take(chosen)
        for name in keys.column_names:
            table = table.append_column(name, _repeated(keys[name], np.diff(runs.bounds)[chosen]))
        return table

    @property
    def _segments(self) -> list[Segment]:
        return [Segment(file, self.number, self.count) for file in self.files]

    def _runs(self) -> _Runs:
        keys, lengths = zip(*(segment.series() for segment in self._segments), strict=True)
        series, distinct = encode_keys(pa.concat_tables(keys))
        return _Runs(distinct, series, np.concatenate(lengths), np.cumsum([0, *map(len, keys)]))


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
class PartitionedDataset:
    files: list[File]
    offsets: list[int]  # where each bucket starts, and then the total
    footprint: Footprint

    @cached_property
    def schema(self) -> pa.Schema:
        segment = Segment(self.files[0], 0, len(self.offsets) - 1)
        return pa.schema([*segment.series()[0].schema, *segment.values().schema])

    def row_range(self, start: int, stop: int) -> BucketRange:
        """The rows must be whole series of one bucket."""
        number = int(np.searchsorted(self.offsets, start, side="right")) - 1
        bucket = Bucket(self.files, number, len(self.offsets) - 1)
        return BucketRange(bucket, self.offsets[number], start, stop)

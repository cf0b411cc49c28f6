"""Spill files. Each holds some input rows, split into a segment for each bucket of ids.

A segment is two Arrow streams: the keys of its series with their row counts, and then the other
columns, grouped by series. The file ends with every stream's start, stop and CRC-32.
"""

import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data.arrays import Indices, Ints
from tsengine.data.frames import Column, converting
from tsengine.jobs.input.files import File
from tsengine.jobs.input.id_hash import buckets_of
from tsengine.jobs.location import Location
from tsengine.jobs.run.executors import between_steps

Order = NDArray[np.unsignedinteger[Any]]
Source = Callable[[], Iterable[pa.Table]]

_SEEN_BYTES = 1 << 25
_ENTRY = struct.Struct("<qqI")
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


def write_spill(
    id_cols: Sequence[str], buckets: int, fan_out: int, task: tuple[Source, Location]
) -> None:
    """The ids hash to `buckets` in all, of which the source has `fan_out` consecutive ones."""
    (batches, spill), splitter, entries = task, _Splitter(id_cols, buckets, fan_out), []
    with converting(*id_cols):
        for batch in batches():
            splitter.add(batch)
    with spill.writing() as path, pa.OSFile(str(path), "wb") as file:
        for bucket in range(fan_out):
            between_steps()
            for table in splitter.segment(bucket):
                start, stream = file.tell(), _encoded(table)
                entries.append(_ENTRY.pack(start, start + file.write(stream), zlib.crc32(stream)))
        file.write(b"".join(entries))


def _encoded(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_WRITING) as writer:
        writer.write_table(table)
    return sink.getvalue()


class _Splitter:
    """Holds batches in the order of their buckets.

    Each day of a table often lists the same ids in the same order. So a batch with the keys of an
    earlier one shares them, and they are hashed, kept and encoded once.
    """

    def __init__(self, id_cols: Sequence[str], buckets: int, fan_out: int) -> None:
        self._id_cols, self._buckets, self._fan_out = id_cols, buckets, fan_out
        self._keys: list[pa.RecordBatch] = []
        self._edges: list[list[int]] = []  # for each of the keys, where each bucket starts
        self._values: list[tuple[int, pa.RecordBatch]] = []  # with the number of their keys
        self._seen: dict[str, tuple[pa.Table, Order, int]] = {}  # by the first key

    def add(self, rows: pa.Table) -> None:
        keys = pa.table({name: _canonical(rows[name]) for name in self._id_cols})
        order, number = self._arrange(keys)
        self._values.append((number, _reordered(rows.drop_columns(self._id_cols), order)))

    def segment(self, bucket: int) -> tuple[pa.Table, pa.Table]:
        rows = [slice(*edges[bucket : bucket + 2]) for edges in self._edges]
        own = [keys[part] for keys, part in zip(self._keys, rows, strict=True)]
        codes, keys = encode_keys(pa.Table.from_batches(own))
        by_keys = np.split(codes, np.cumsum(list(map(len, own))))
        codes = np.concatenate([by_keys[number] for number, _ in self._values])
        values = pa.Table.from_batches(batch[rows[number]] for number, batch in self._values)
        counts = pa.array(np.bincount(codes, minlength=len(keys)).astype(np.int32))
        order = stable_order(codes, len(keys))
        return keys.append_column("", counts), pc.take(values, order, boundscheck=False)

    def _arrange(self, keys: pa.Table) -> tuple[Order, int]:
        """The order of the rows by bucket, and the number of the keys in that order."""
        first = str([column[0] for column in keys.columns if len(column)])
        if (seen := self._seen.get(first)) and seen[0].equals(keys):
            return seen[1:]
        buckets = buckets_of(keys, self._buckets)
        if self._fan_out < self._buckets:
            buckets %= self._fan_out
        order, number = stable_order(buckets, self._fan_out), len(self._keys)
        self._keys.append(_reordered(keys, order))
        self._edges.append([0, *np.bincount(buckets, minlength=self._fan_out).cumsum().tolist()])
        if sum(one.nbytes for one, _, _ in self._seen.values()) < _SEEN_BYTES:
            self._seen[first] = keys, order, number
        return order, number


def _reordered(rows: pa.Table, order: Order) -> pa.RecordBatch:
    [batch] = pc.take(rows, order, boundscheck=False).to_batches() or [None]
    return pa.RecordBatch.from_pylist([], rows.schema) if batch is None else batch


def _canonical(ids: Column) -> Column:
    """Ids that are the same have the same bits: NaN is a missing id, and -0.0 is 0.0."""
    if not pa.types.is_floating(ids.type):
        return ids
    return pa.array(ids.to_numpy() + 0, ids.type, from_pandas=True)


def encode_keys(keys: pa.Table) -> tuple[Indices, pa.Table]:
    """Each row's code, and the distinct keys as they first appear. A part may be missing."""
    first, *others = keys.column_names
    codes, values = _encode(keys[first])
    distinct = pa.table({first: values})
    for name in others:
        own, values = _encode(keys[name])
        codes, pairs = _encode(pa.chunked_array([codes.astype(np.int64) * len(values) + own]))
        earlier, own = np.divmod(pairs.to_numpy(), max(1, len(values)))
        distinct = distinct.take(earlier).append_column(name, values.take(own))
    return codes, distinct


def _encode(column: Column) -> tuple[Indices, Column]:
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary


def stable_order(codes: NDArray[np.integer[Any]], count: int) -> Order:
    """An argsort of codes below `count`. NumPy sorts them faster with the row in their low bits."""
    shift = len(codes).bit_length()
    kind = np.uint32 if count << shift <= 2**32 else np.uint64
    packed: NDArray[Any] = codes.astype(kind)
    packed <<= kind(shift)
    packed |= np.arange(len(codes), dtype=kind)
    packed.sort()
    packed &= kind((1 << shift) - 1)
    return packed


@dataclass(frozen=True)
class Segment:
    file: File
    bucket: int
    buckets: int  # in the file

    def series(self) -> tuple[pa.Table, Ints]:
        """The keys, and how many rows each has."""
        table = self._stream(0)
        last = table.num_columns - 1
        return table.remove_column(last), table[last].to_numpy().astype(np.int64)

    def values(self) -> pa.Table:
        return self._stream(1)

    def _stream(self, number: int) -> pa.Table:
        with self.file.opened() as source:
            start, stop, checksum = self._entry(source, 2 * self.bucket + number)
            if not 0 <= start < stop < self.file.size:
                raise OSError("its offsets are wrong")
            source.seek(start)
            stream = source.read_buffer(stop - start)
            if checksum not in (None, zlib.crc32(stream)):
                raise OSError("a checksum is wrong")
            return pa.ipc.open_stream(stream, options=_READING).read_all()

    def _entry(self, source: pa.NativeFile, stream: int) -> tuple[int, int, int | None]:
        """A file from before 0.2.0 ends with bare offsets, of which the last is their own."""
        size, streams = self.file.size, 2 * self.buckets
        if (length := _ENTRY.size * streams) > size:
            raise OSError("it is cut short")
        tail = source.read_at(length, size - length)
        offsets = np.frombuffer(tail[-8 * (streams + 1) :], "<i8")
        if offsets[-1] == size - offsets.nbytes:
            return int(offsets[stream]), int(offsets[stream + 1]), None
        return _ENTRY.unpack_from(tail, _ENTRY.size * stream)

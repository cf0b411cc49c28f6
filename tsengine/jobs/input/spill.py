"""Spill files. Each holds a range of input rows, split into a segment for each bucket of ids.

A segment is two Arrow streams: the keys of its series with their row counts, and then the other
columns, grouped by series. The file ends with the offset of every stream.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data.arrays import Indices, Ints
from tsengine.data.frames import Column, converting
from tsengine.jobs.input.dataset import RowRange
from tsengine.jobs.input.files import File
from tsengine.jobs.input.id_hash import buckets_of
from tsengine.jobs.location import Location
from tsengine.jobs.run.executors import between_steps

_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


def write_spill(id_cols: Sequence[str], buckets: int, task: tuple[RowRange, Location]) -> int:
    """Returns the number of rows."""
    rows, spill = task
    with converting(*id_cols):
        parts, offsets = _by_bucket(rows.batches(), id_cols, buckets), [0]
    with spill.writing() as path, pa.OSFile(str(path), "wb") as file:
        for bucket in range(buckets):
            between_steps()
            own = [batch[edges[bucket] : edges[bucket + 1]] for batch, edges in parts]
            for table in _segment(pa.Table.from_batches(own), id_cols):
                with pa.ipc.new_stream(file, table.schema, options=_WRITING) as writer:
                    writer.write_table(table)
                offsets.append(file.tell())
        file.write(np.array(offsets, "<i8").tobytes())
    return sum(len(batch) for batch, _ in parts)


def _by_bucket(
    batches: Iterable[pa.Table], id_cols: Sequence[str], count: int
) -> list[tuple[pa.RecordBatch, list[int]]]:
    """Each batch in the order of the buckets, with the row at which each bucket starts."""
    parts = []
    for batch in batches:
        columns = {
            n: _canonical(batch[n]) if n in id_cols else batch[n] for n in batch.column_names
        }
        buckets = buckets_of(pa.table(columns).select(id_cols), count)
        order = stable_order(buckets, count)
        edges = np.cumsum(np.bincount(buckets, minlength=count))
        [ordered] = pc.take(pa.table(columns), order, boundscheck=False).to_batches()
        parts.append((ordered, [0, *edges.tolist()]))
    return parts


def _canonical(ids: Column) -> Column:
    """Ids that are the same have the same bits: NaN is a missing id, and -0.0 is 0.0."""
    if not pa.types.is_floating(ids.type):
        return ids
    return pa.array(ids.to_numpy() + 0, ids.type, from_pandas=True)


def _segment(rows: pa.Table, id_cols: Sequence[str]) -> tuple[pa.Table, pa.Table]:
    codes, keys = encode_keys(rows.select(id_cols))
    counts = np.bincount(codes, minlength=len(keys)).astype(np.int32)
    values = pc.take(rows.drop_columns(id_cols), stable_order(codes, len(keys)), boundscheck=False)
    return keys.append_column("", pa.array(counts)), values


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


def stable_order(codes: NDArray[np.integer[Any]], count: int) -> NDArray[np.unsignedinteger[Any]]:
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
            entry = self.file.size - 8 * (2 * (self.buckets - self.bucket) + 1 - number)
            start, stop = np.frombuffer(source.read_at(16, entry), "<i8").tolist()
            if not 0 <= start < stop <= entry:
                raise OSError("its offsets are wrong")
            source.seek(start)
            return pa.ipc.open_stream(source.read_buffer(stop - start), options=_READING).read_all()

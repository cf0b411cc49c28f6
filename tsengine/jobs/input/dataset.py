"""Parquet files as one long table, of which any process can read any range of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, chain, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.data.arrays import Ints
from tsengine.data.frames import Column
from tsengine.data.infer.column_roles import find_column
from tsengine.errors import InputError
from tsengine.jobs.input.files import File
from tsengine.jobs.run.executors import WorkerPool

BATCH_ROWS = 1 << 20  # Arrow's usual row group, which is then decoded in one call
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class RowRange:
    """Where some consecutive rows are stored. It is small enough to send with a task."""

    start: int
    slices: list[tuple[File, int, int]]  # each with its first and its stop row
    schema: pa.Schema

    def read(self, names: Sequence[str], categorical: Sequence[str]) -> pa.Table:
        """Text in the `categorical` columns stays dictionary-encoded, which is much faster."""
        return pa.concat_tables(self.batches(names, categorical))

    def batches(
        self, names: Sequence[str], categorical: Sequence[str] = (), size: int = BATCH_ROWS
    ) -> Iterator[pa.Table]:
        types = {name: self.schema.field(name).type for name in names}
        types |= {name: _DICTIONARY for name in categorical if types[name] == pa.string()}
        for file, start, stop in self.slices:
            with file.opened() as stream:
                for batch in _read_rows(stream, file, types, start, stop, size):
                    yield conform(batch, file, types)


@dataclass(frozen=True)
class ParquetDataset:
    files: list[File]
    row_groups: list[list[int]]  # the rows in each row group of each file
    schema: pa.Schema

    @classmethod
    def open(cls, files: list[File], names: Sequence[str], pool: WorkerPool) -> Self:
        groups, schemas = zip(*pool.map(partial(_read_footer, names), files), strict=True)
        schema = schemas[0]
        for file, other in zip(files, schemas, strict=True):
            try:
                schema = pa.unify_schemas([schema, other], promote_options="permissive")
            except pa.ArrowException as error:
                raise InputError(f"{file.path} differs from the files before it: {error}") from None
        return cls(files, list(groups), schema)

    @cached_property
    def offsets(self) -> Ints:
        """Where each file starts, and then the total."""
        return np.cumsum([0, *map(sum, self.row_groups)])

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def row_range(self, start: int, stop: int) -> RowRange:
        first = int(np.searchsorted(self.offsets, start, side="right")) - 1
        slices = [
            (self.files[n], max(0, start - int(self.offsets[n])), stop - int(self.offsets[n]))
            for n in range(first, np.searchsorted(self.offsets, stop))
        ]
        return RowRange(start, slices, self.schema)

    def batches(self, size: int) -> Iterator[pa.Table]:
        return self.row_range(0, len(self)).batches(self.schema.names, size=size)

    def split_points(self, max_rows: int) -> list[int]:
        """Boundaries of ranges of at most `max_rows`, at those of row groups where possible."""
        points, row = [0], 0
        for size in filter(None, chain(*self.row_groups)):
            if row > points[-1] and row + size - points[-1] > max_rows:
                points.append(row)
            parts = -(-size // max_rows)
            points += [row + size * part // parts for part in range(1, parts)]
            row += size
        return [*points, row]


def conform(batch: pa.Table, file: File, types: dict[str, pa.DataType]) -> pa.Table:
    """The columns under the job's names and types. Hive partitions count as columns."""
    batch = with_partitions(batch, file)
    columns = [_cast(batch[_find_column(batch.column_names, name)], types[name]) for name in types]
    return pa.table(columns, names=list(types))


def with_partitions(batch: pa.Table, file: File) -> pa.Table:
    for name, value in file.keys.items():
        if name not in batch.column_names:
            same = pa.DictionaryArray.from_arrays(np.zeros(len(batch), np.int32), [value])
            batch = batch.append_column(name, same)
    return batch


def _cast(column: Column, wanted: pa.DataType) -> Column:
    if wanted == _DICTIONARY and not pa.types.is_dictionary(column.type):
        return column.cast(pa.string()).dictionary_encode()
    return column.cast(wanted)


def _read_footer(names: Sequence[str], file: File) -> tuple[list[int], pa.Schema]:
    with file.opened() as stream:
        reader = pq.ParquetFile(stream)
        empty = with_partitions(reader.schema_arrow.empty_table(), file)
        columns = {name: empty[_find_column(empty.column_names, name)] for name in names}
    schema = pa.schema({name: _value_type(column.type) for name, column in columns.items()})
    return _group_sizes(reader.metadata), schema


def _find_column(names: list[str], name: str) -> str:
    try:
        found = find_column(names, name, "")
    except InputError:
        raise InputError(f"it has no column {name!r}, as the first file has") from None
    if names.count(found) > 1:
        raise InputError(f"it has several columns named {found!r}")
    return found


def _value_type(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def _group_sizes(footer: pq.FileMetaData) -> list[int]:
    return [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]


def _read_rows(
    stream: Any, file: File, types: dict[str, pa.DataType], start: int, stop: int, size: int
) -> Iterator[pa.Table]:
    footer = pq.read_metadata(stream)
    names = list(dict.fromkeys([*footer.schema.to_arrow_schema().names, *file.keys]))
    own = {name: _find_column(names, name) for name in types}
    stored = {name: own[name] for name in types if own[name] in footer.schema.names}
    reader = pq.ParquetFile(
        stream,
        metadata=footer,
        read_dictionary=[stored[name] for name in stored if types[name] == _DICTIONARY],
        pre_buffer=False,
        buffer_size=1 << 16,  # so that a row group's first rows cost only its first pages
        page_checksum_verification=True,
    )
    for group, (first, last) in enumerate(pairwise(accumulate(_group_sizes(footer), initial=0))):
        row, end = first, min(stop, last)
        if max(first, start) >= end:
            continue
        batches = reader.iter_batches(
            min(size, end - first), [group], list(stored.values()), use_threads=False
        )
        while row < end:
            if (batch := next(batches, None)) is None:
                raise InputError("it is damaged: it has fewer rows than its footer says")
            if row + len(batch) > start:
                yield pa.Table.from_batches([batch[max(0, start - row) : end - row]])
            row += len(batch)

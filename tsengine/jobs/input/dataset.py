"""Parquet files as one long table, of which any process can read any range of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tsengine.data.arrays import Ints, concatenate_ranges
from tsengine.data.frames import Column
from tsengine.data.pandas_metadata import index_name, restored
from tsengine.errors import InputError, prefixed
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.files import File
from tsengine.jobs.input.footer import Footer, as_read, matching_column, open_parquet
from tsengine.jobs.run.executors import between_steps
from tsengine.jobs.run.memory import Footprint

BATCH_ROWS = 1 << 20  # Arrow's usual row group, which is then decoded in one call
_BATCH_BYTES = 1 << 25  # with many columns, fewer rows
_DICTIONARY_BYTES = 1 << 21  # each batch has a copy, which may hold all the ids of the table
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class RowRange:
    """Where some consecutive rows are stored. It is small enough to send with a task."""

    start: int
    slices: list[tuple[File, int, int]]  # each with its first and its stop row
    schema: pa.Schema
    repeating: Sequence[str]  # columns whose text `read` leaves dictionary-encoded, for speed
    batch_rows: int

    def read(self, names: Sequence[str] | None = None) -> pa.Table:
        batches = self.batches(names, encoded=True)
        return pa.concat_tables(_compact(batch, _DICTIONARY_BYTES) for batch in batches)

    def read_series(self, starts: Ints, lengths: Ints) -> pa.Table:
        """Some runs of rows, by their numbers in the whole dataset."""
        rows, pieces, first = concatenate_ranges(starts - self.start, lengths), [], 0
        for batch in self.batches(encoded=True):
            own = rows[slice(*np.searchsorted(rows, [first, first + len(batch)]))]
            pieces.append(_compact(batch.take(own - first)))
            first += len(batch)
        return pa.concat_tables(piece for piece in pieces if len(piece))

    def batches(
        self, names: Sequence[str] | None = None, *, encoded: bool = False
    ) -> Iterator[pa.Table]:
        types = {name: self.schema.field(name).type for name in names or self.schema.names}
        if encoded:
            types |= {n: _DICTIONARY for n in self.repeating if types.get(n) == pa.string()}
        for file, start, stop in self.slices:
            with file.opened() as stream:
                for batch in _read_rows(stream, file, types, start, stop, self.batch_rows):
                    between_steps()
                    yield _conform(batch, types)


@dataclass(frozen=True)
class ParquetDataset:
    files: list[File]
    footers: list[Footer]
    schema: pa.Schema
    repeating: Sequence[str] = ()

    @classmethod
    def open(cls, files: list[File], context: JobContext) -> Self:
        """With the first file's columns. They are empty where absent, and text if types differ."""
        with context.workers() as pool:
            footers = list(pool.map(Footer.of, files))
        dataset, fields = cls(files, footers, pa.schema([])), {}
        for name in footers[0].schema.names:
            try:
                fields[name] = dataset._common_type(name, required=False)
            except InputError:
                fields[name] = pa.string()
        return replace(dataset, schema=pa.schema(fields))

    def select(self, names: Sequence[str], repeating: Sequence[str] = ()) -> Self:
        """These columns, which every file must have."""
        schema = pa.schema({name: self._common_type(name, required=True) for name in names})
        return replace(self, schema=schema, repeating=repeating)

    def _common_type(self, name: str, required: bool) -> pa.DataType:
        common = pa.schema({name: pa.null()})
        for file, footer in zip(self.files, self.footers, strict=True):
            with prefixed(file.name):
                if own := matching_column(footer.schema.names, name, required):
                    other = pa.schema({name: footer.schema.field(own).type})
                    try:
                        common = pa.unify_schemas([common, other], promote_options="permissive")
                    except pa.ArrowException as error:
                        raise InputError(f"it differs from the files before it: {error}") from None
        return common.field(name).type

    @cached_property
    def footprint(self) -> Footprint:
        """Of the files in which it is largest."""
        sizes = zip(*(footer.footprint(self.schema) for footer in self.footers), strict=True)
        return Footprint(*map(max, sizes))

    @property
    def row_groups(self) -> list[int]:
        """The rows in each."""
        return [rows for footer in self.footers for rows in footer.row_groups if rows]

    @cached_property
    def offsets(self) -> Ints:
        """Where each file starts, and then the total."""
        return np.cumsum([0, *(sum(footer.row_groups) for footer in self.footers)])

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def row_range(self, start: int, stop: int, batch_rows: int = BATCH_ROWS) -> RowRange:
        first = int(np.searchsorted(self.offsets, start, side="right")) - 1
        slices = [
            (self.files[n], max(0, start - int(self.offsets[n])), stop - int(self.offsets[n]))
            for n in range(first, np.searchsorted(self.offsets, stop))
        ]
        batch_rows = min(batch_rows, max(1, _BATCH_BYTES // self.footprint.row))
        return RowRange(start, slices, self.schema, self.repeating, batch_rows)

    def file_range(self, number: int, batch_rows: int) -> RowRange:
        start, stop = self.offsets[number : number + 2].tolist()
        return replace(
            self.row_range(start, stop, batch_rows), slices=[(self.files[number], 0, stop - start)]
        )

    def batches(self, size: int) -> Iterator[pa.Table]:
        return self.row_range(0, len(self), size).batches()

    def split_points(self, max_rows: int) -> list[int]:
        """Boundaries of ranges of at most `max_rows`, at those of row groups where possible."""
        points, row = [0], 0
        for size in self.row_groups:
            if row > points[-1] and row + size - points[-1] > max_rows:
                points.append(row)
            parts = -(-size // max_rows)
            points += [row + size * part // parts for part in range(1, parts)]
            row += size
        return [*points, row]


def _conform(batch: pa.Table, types: dict[str, pa.DataType]) -> pa.Table:
    """The columns under the job's names and types."""
    columns = []
    for name, wanted in types.items():
        own = matching_column(batch.column_names, name)
        columns.append(_cast(batch[own], wanted) if own else pa.nulls(len(batch), wanted))
    return pa.table(columns, names=list(types))


def _cast(column: Column, wanted: pa.DataType) -> Column:
    if wanted == _DICTIONARY and not pa.types.is_dictionary(column.type):
        return column.cast(pa.string()).dictionary_encode()
    return column.cast(wanted)


def _compact(rows: pa.Table, least: int = 0) -> pa.Table:
    """Without the ids of other series in its dictionaries of over `least` bytes."""
    for number, column in enumerate(rows.columns):
        if (
            pa.types.is_dictionary(column.type)
            and len(column)
            and column.chunk(0).dictionary.nbytes > least
        ):
            codes = pc.dictionary_encode((column := column.combine_chunks()).indices)
            own = pa.DictionaryArray.from_arrays(
                codes.indices, column.dictionary.take(codes.dictionary)
            )
            rows = rows.set_column(number, rows.field(number), own)
    return rows


def _read_rows(
    stream: Any, file: File, types: dict[str, pa.DataType], start: int, stop: int, size: int
) -> Iterator[pa.Table]:
    footer = pq.read_metadata(stream)
    schema = footer.schema.to_arrow_schema()
    names = {index_name(name): name for name in schema.names}
    found = {name: matching_column(list(names | file.keys), name) for name in types}
    stored = {name: names[own] for name, own in found.items() if own in names}
    reader = open_parquet(
        stream,
        metadata=footer,
        read_dictionary=[stored[name] for name in stored if types[name] == _DICTIONARY],
        page_checksum_verification=True,
    )
    sizes = (footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    for group, (first, last) in enumerate(pairwise(accumulate(sizes, initial=0))):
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
                rows = pa.Table.from_batches([batch[max(0, start - row) : end - row]])
                yield as_read(restored(rows, schema, max(start, row), footer.num_rows), file)
            row += len(batch)

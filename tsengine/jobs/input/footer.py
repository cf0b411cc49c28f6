"""What a Parquet file holds: its row groups, its columns, and the length of their text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tsengine.data.frames import decoded
from tsengine.data.infer.column_roles import find_column
from tsengine.data.pandas_metadata import index_name, restored
from tsengine.errors import InputError
from tsengine.jobs.input.files import File
from tsengine.jobs.run.memory import Footprint

# With a buffer, a row group's first rows cost only its first pages. Before version 24, Arrow's
# writes out of bounds (apache/arrow#43949 and #48311), and so a column's pages are read at once.
_BUFFER_BYTES = 1 << 16 if int(pa.__version__.split(".")[0]) >= 24 else 0
_PAGE_BYTES = 1 << 20  # the usual size
_MEASURED_ROWS = 1024
_NUMBER_AS_TEXT = 24  # bytes, where another file has text in its column


def open_parquet(stream: Any, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(stream, pre_buffer=False, buffer_size=_BUFFER_BYTES, **options)


@dataclass(frozen=True)
class Footer:
    row_groups: list[int]  # the rows in each
    schema: pa.Schema  # with the Hive partitions, and one type for all kinds of text
    text_bytes: dict[str, float]  # for a cell of each column of text, an estimate
    reader_bytes: dict[str, float]  # likewise, for decoding each column

    @classmethod
    def of(cls, file: File) -> Self:
        with file.opened() as stream:
            reader = open_parquet(stream)
            stored = reader.schema_arrow
            empty = restored(pa.Table.from_batches([], stored), stored, 0, reader.metadata.num_rows)
            empty = as_read(empty, file)
            groups = [reader.metadata.row_group(n) for n in range(reader.num_row_groups)]
            sizes = {name: float(len((value or "").encode())) for name, value in file.keys.items()}
            buffers = {}
            for number, column in enumerate(reader.schema):
                chunks = (group.column(number) for group in groups)
                buffers[column.path] = max(map(_reader_bytes, chunks), default=0)
                if column.physical_type == "BYTE_ARRAY" and column.path in empty.column_names:
                    sizes[column.path] = _cell_bytes(reader, groups, number)
        schema = pa.schema((field.name, _value_type(field.type)) for field in empty.schema)
        return cls([group.num_rows for group in groups], schema, sizes, buffers)

    def footprint(self, schema: pa.Schema) -> Footprint:
        """For these columns, which may have other names and types in the file."""
        row = reader = 0.0
        for field in schema:
            own = matching_column(self.schema.names, field.name) or ""
            is_number = pa.types.is_primitive(field.type) and not pa.types.is_null(field.type)
            row += 8 if is_number else 4 + self.text_bytes.get(own, _NUMBER_AS_TEXT)
            reader += self.reader_bytes.get(own, 0)
        return Footprint(math.ceil(row), math.ceil(reader))


def _reader_bytes(chunk: pq.ColumnChunkMetaData) -> float:
    """A page, and the dictionary: stored, decoded, hashed, and with the batch that is read."""
    size, dictionary = chunk.total_uncompressed_size, 0
    held = 0 if _BUFFER_BYTES else chunk.total_compressed_size
    if chunk.has_dictionary_page and chunk.dictionary_page_offset:
        dictionary = max(0, chunk.data_page_offset - chunk.dictionary_page_offset)
    return float(
        min(size, _PAGE_BYTES) + held + 5 * size * dictionary / max(1, chunk.total_compressed_size)
    )


def _cell_bytes(reader: pq.ParquetFile, groups: list[pq.RowGroupMetaData], number: int) -> float:
    """In the row group with the longest text. A dictionary hides it from the stored size."""
    sizes, measured = [0.0], False
    for index, group in enumerate(groups):
        chunk, rows = group.column(number), group.num_rows
        sizes.append(chunk.total_uncompressed_size / max(rows, _MEASURED_ROWS))
        if chunk.is_stats_set and chunk.statistics.has_min_max:
            sizes.append((len(chunk.statistics.min_raw) + len(chunk.statistics.max_raw)) / 2)
        elif rows and not measured:
            batches = reader.iter_batches(_MEASURED_ROWS, [index], [chunk.path_in_schema], False)
            cells, measured = decoded(next(batches)[0]).cast(pa.large_binary()), True
            sizes.append(pc.mean(pc.binary_length(cells)).as_py() or 0)
    return max(sizes)


def _value_type(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def as_read(rows: pa.Table, file: File) -> pa.Table:
    """Under the names that `read` gives, and with the Hive partitions."""
    rows = rows.rename_columns(list(map(index_name, rows.column_names)))
    for name, value in file.keys.items():
        if name not in rows.column_names:
            codes = pa.nulls(len(rows), pa.int32()) if value is None else np.zeros(len(rows), "i4")
            rows = rows.append_column(name, pa.DictionaryArray.from_arrays(codes, [value or ""]))
    return rows


def matching_column(names: Sequence[str], name: str, required: bool = False) -> str | None:
    """A file's own name for the column. None if it has no such column, or several."""
    try:
        found = find_column(names, name, "")
    except InputError:
        problem = f"it has no column {name!r}, as the first file has"
    else:
        if names.count(found) == 1:
            return found
        problem = f"it has several columns named {found!r}"
    if required:
        raise InputError(problem)
    return None

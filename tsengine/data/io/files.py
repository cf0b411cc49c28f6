"""A file's columns, whichever format it has."""

import io
import os
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.data.io.csv import Dialect
from tsengine.data.io.excel import read_workbook
from tsengine.data.io.header import Header
from tsengine.data.io.sheet import check_skips, drop_margins, split_footer
from tsengine.data.pandas_metadata import index_name, restored
from tsengine.errors import InputError, option

LOAD_OPTIONS = ("encoding", "separator", "header", "sheet", "skip_rows", "skip_footer")
COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


class FileTable(NamedTuple):
    columns: pa.Table
    typed: bool = False  # if not, every cell is text
    separator: str | None = None
    counts_from_1904: bool = False  # as some workbooks do with their dates


def load(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
) -> FileTable:
    path = Path(os.path.expanduser(path))
    contents, (top, footer) = path.read_bytes(), check_skips(skip_rows, skip_footer)
    if path.suffix.lower() in COMPRESSED:
        contents = _decompressed(contents, path.suffix.lower())
    if contents.startswith(b"PK\x03\x04"):
        cells, epoch = read_workbook(io.BytesIO(contents), sheet, top)
        found = Header.of(cells, header, on_top=skip_rows is not None)
        columns = found.name(split_footer(cells.slice(found.skip), footer)[0])
        return FileTable(drop_margins(columns), counts_from_1904=epoch == 1904)
    if contents.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("it is an xls file, or has a password: save it as xlsx or CSV")
    if sheet is not None:
        raise InputError(f"it is not an Excel file, so {option('sheet')} does not apply")
    if contents.startswith(b"PAR1") and (contents.endswith(b"PAR1") or b"\0" in contents[:64]):
        if top:
            raise InputError(f"it is a Parquet file, so {option('skip_rows')} does not apply")
        return FileTable(split_footer(_parquet(contents), footer)[0], typed=True)
    dialect = Dialect.sniff(
        io.BytesIO(contents),
        encoding=encoding,
        separator=separator,
        header=header,
        skip_rows=skip_rows,
        skip_footer=skip_footer,
    )
    columns = pa.concat_tables(dialect.batches(io.BytesIO(contents)))
    return FileTable(drop_margins(columns), separator=dialect.separator)


def _decompressed(contents: bytes, suffix: str) -> bytes:
    try:
        return bytes(pa.input_stream(pa.py_buffer(contents), COMPRESSED[suffix]).read())
    except OSError as error:
        raise InputError(f"it is damaged, or not a {suffix} file ({error})") from error


def _parquet(contents: bytes) -> pa.Table:
    try:
        table = pq.ParquetFile(pa.py_buffer(contents)).read()
        names = list(map(index_name, table.column_names))
        table.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"it is a damaged Parquet file ({error})") from error
    table = restored(table, table.schema, 0, len(table))
    return table.rename_columns(names + table.column_names[len(names) :])

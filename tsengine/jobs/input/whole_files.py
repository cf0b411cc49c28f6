"""Workbooks and wide tables, which `read` reads a whole file at a time."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.data import Table
from tsengine.data.io.reader import read_long
from tsengine.data.table_options import COLUMN_OPTIONS, COVARIATE_OPTIONS
from tsengine.jobs.context import JobContext
from tsengine.jobs.input import ingest
from tsengine.jobs.input.dataset import ParquetDataset
from tsengine.jobs.input.file_options import FileOptions
from tsengine.jobs.input.files import File
from tsengine.jobs.location import Location
from tsengine.jobs.output.parquet import write_parquet

_TABLE = b"tsengine.table"
_SHARED = (*COLUMN_OPTIONS, "date_format", "na_values", "timezone")  # by `Table` and `read`
# Memory for each byte of a file: a cell of two bytes becomes a row, with its id and time.
_TEXT_EXPANSION, _COMPRESSED_EXPANSION = 50, 200


def read_options(table: Table, options: FileOptions) -> dict[str, Any]:
    given = {key: getattr(table, key) for key in _SHARED} | asdict(options)
    return given | {"target_col": options.target_cols or table.target_col}


def open_whole(
    files: list[File], options: Mapping[str, Any], name: str, context: JobContext
) -> tuple[ParquetDataset, Table]:
    """Copies in the long format, and the columns that `read` found in the first file."""
    largest = max(files, key=_memory)
    advice = "save it as long CSV or Parquet, which is read a part at a time"
    context.budget.require(f"reading all of {largest.path}", _memory(largest), advice)
    writers = [partial(_copy, file, options) for file in files]
    dataset = ingest.copied(files, writers, name, context, _memory(largest))
    with dataset.files[0].opened() as stream:
        return dataset, Table.from_json(pq.read_schema(stream).metadata[_TABLE])


def long_table(table: Table, found: Table) -> Table:
    """`table`, for the copies of files in which `read` has `found` these columns."""
    # Future inputs follow a history without times by the order of their own rows.
    in_order = found.inputs and not found.time_cols
    return replace(
        table,
        id_col=found.id_col or "unique_id",
        time_col=() if in_order else _time_name(found),
        target_col=found.target_col,
        date_format=None,
        **{key: getattr(found, key) for key in COVARIATE_OPTIONS if getattr(found, key)},
    )


def _memory(file: File) -> int:
    is_text = file.location.name.lower().endswith((".csv", ".tsv", ".txt"))
    return file.size * (_TEXT_EXPANSION if is_text else _COMPRESSED_EXPANSION)


def _copy(file: File, options: Mapping[str, Any], copy: Location) -> None:
    with file.location.reading() as path:
        long = read_long(path, **options)
    table, index = long.table, long.index
    keys = index.keys if table.id_cols or long.values is not None else index.keys.select([])
    columns = {name: keys[name].take(index.series) for name in keys.column_names}
    columns[_time_name(table)] = pa.array(index.times.stamps).take(index.times.codes)
    if long.values is not None:
        columns[str(table.target_col)] = pa.array(long.values)
    columns |= {name: long.column(name) for name in long.others if name not in columns}
    rows = pa.table(columns, metadata={_TABLE: table.to_json()})
    write_parquet(copy, rows.schema, [rows])


def _time_name(table: Table) -> str:
    return table.time_cols[0] if len(table.time_cols) == 1 else "ds"

"""Groups the rows by series: they are read in place if they are grouped, and otherwise sorted."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import pyarrow as pa

from tsengine.data import Table
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.database import aliases, numbered
from tsengine.jobs.input.dataset import BATCH_ROWS, ParquetDataset
from tsengine.jobs.input.files import File
from tsengine.jobs.input.ingest import CsvOptions, open_dataset
from tsengine.jobs.input.shard_index import ShardIndex, build_index
from tsengine.jobs.output.parquet import parquet_writer, write_parquet

_HASH = "hash({})"
_COPIED_ROWS = 1 << 18
_LARGEST_GROUP = 8 * BATCH_ROWS  # a shard decodes its row group from the start


def group_by_series(
    files: list[File], table: Table, csv: CsvOptions, context: JobContext
) -> tuple[ParquetDataset, ShardIndex]:
    if context.folder.sorted_copy.exists():
        dataset = _open_copy(context.folder.sorted_copy, table.used_cols, context)
    else:
        dataset = open_dataset(files, table.used_cols, csv, context)
        if max(chain(*dataset.row_groups)) > _LARGEST_GROUP:
            if not (copy := context.folder.copy(0)).exists():
                write_parquet(copy, dataset.schema, _all_rows(dataset, "Copying", context))
            dataset = _open_copy(copy, table.used_cols, context)
        if index := build_index(dataset, table.id_cols, context):
            return dataset, index
        # DuckDB sorts a hash six times as fast as text. The index finds a collision.
        dataset = _sorted(dataset, table, context, by_hash=True)
    if not (index := build_index(dataset, table.id_cols, context)):
        dataset = _sorted(dataset, table, context, by_hash=False)
        index = build_index(dataset, table.id_cols, context, known_grouped=True)
    assert index is not None
    return dataset, index


def _open_copy(path: Path, names: list[str], context: JobContext) -> ParquetDataset:
    return ParquetDataset.open([File.local(path)], names, context.pool)


def _all_rows(dataset: ParquetDataset, stage: str, context: JobContext) -> Iterator[pa.Table]:
    advance = context.stage(stage, "rows", len(dataset))
    for batch in dataset.batches(_COPIED_ROWS):
        yield batch
        advance(len(batch))


def _sorted(
    dataset: ParquetDataset, table: Table, context: JobContext, *, by_hash: bool
) -> ParquetDataset:
    """By id and time; or by id and row number, where the order of a series' rows matters."""
    schema, ids = dataset.schema, len(table.id_cols)
    by_time = len(table.time_cols) == 1 and schema.types[ids] != pa.string()
    by_time &= table.duplicates != "last" and table.timezone is None
    names = aliases(len(schema))
    key = (_HASH if by_hash else "{}").format(", ".join(names[:ids]))
    query = f"SELECT {', '.join(names)} FROM input ORDER BY {key}, {names[ids] if by_time else 'n'}"
    safe = pa.schema(zip(schema.names, map(_duckdb_type, schema.types), strict=True))
    rows = numbered(batch.cast(safe) for batch in _all_rows(dataset, "Sorting", context))
    path = context.folder.sorted_copy
    options = {"use_dictionary": table.key_cols, "write_statistics": False}
    with (
        closing(context.database.query(query, _COPIED_ROWS, input=rows)) as batches,
        parquet_writer(path, schema, **options) as writer,
    ):
        first = next(batches)  # comes once DuckDB has read every row
        advance = context.stage("Merging", "rows", len(dataset))
        for batch in chain([first], batches):
            writer.write_table(batch.rename_columns(schema.names).cast(schema))
            advance(len(batch))
    context.folder.drop_copies()
    return _open_copy(path, schema.names, context)


def _duckdb_type(kind: pa.DataType) -> pa.DataType:
    """A type that makes the round trip through DuckDB bit for bit."""
    if pa.types.is_timestamp(kind):
        return pa.int64()
    return pa.float32() if kind == pa.float16() else kind

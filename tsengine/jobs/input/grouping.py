"""Rows that are grouped by series: the input's own if they are, or else a sorted copy."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa

from tsengine.data import Table
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import BATCH_ROWS, ParquetDataset
from tsengine.jobs.input.files import File
from tsengine.jobs.input.index import ShardIndex, build_index
from tsengine.jobs.input.ingest import CsvOptions, open_dataset
from tsengine.jobs.output.parquet import write_parquet
from tsengine.jobs.reading import Columns

_HASH = "hash({})"
_COPIED_ROWS = 1 << 18
_LARGEST_GROUP = 8 * BATCH_ROWS  # a shard decodes its row group from the start


def group_by_series(
    files: list[File], columns: Columns, text: CsvOptions, context: JobContext
) -> tuple[ParquetDataset, ShardIndex]:
    table = columns.table
    if context.folder.regrouped.exists():
        dataset = ParquetDataset.open(
            [File.local(context.folder.regrouped)], columns.names, context.pool
        )
    else:
        dataset = _seekable(open_dataset(files, columns.names, text, context), context)
        if found := build_index(dataset, table.id_cols, context):
            return dataset, found
        # DuckDB sorts a hash six times as fast as text. The survey tells if two ids shared one.
        dataset = _sorted(dataset, table, context, by_hash=True)
    if not (found := build_index(dataset, table.id_cols, context)):
        dataset = _sorted(dataset, table, context, by_hash=False)
        found = build_index(dataset, table.id_cols, context, known_grouped=True)
    assert found is not None
    return dataset, found


def _seekable(dataset: ParquetDataset, context: JobContext) -> ParquetDataset:
    if max(chain(*dataset.groups)) <= _LARGEST_GROUP:
        return dataset
    if not (copy := context.folder.copy(0)).exists():
        write_parquet(copy, dataset.schema, _all_rows(dataset, "Copying", context))
    return ParquetDataset.open([File.local(copy)], dataset.schema.names, context.pool)


def _all_rows(dataset: ParquetDataset, stage: str, context: JobContext) -> Iterator[pa.Table]:
    advance = context.stage(stage, "rows", len(dataset))
    for batch in dataset.row_range(0, len(dataset)).batches(
        dataset.schema.names, size=_COPIED_ROWS
    ):
        yield batch
        advance(len(batch))


def _sorted(
    dataset: ParquetDataset, table: Table, context: JobContext, *, by_hash: bool
) -> ParquetDataset:
    """By id and time; or by id and row, where the order of a series' rows has a meaning."""
    schema, ids = dataset.schema, len(table.id_cols)
    by_time = len(table.time_cols) == 1 and schema.types[ids] != pa.string()
    by_time &= table.duplicates != "last" and table.timezone is None
    names = [f"c{number}" for number in range(len(schema))]
    key = (_HASH if by_hash else "{}").format(", ".join(names[:ids]))
    query = f"SELECT {', '.join(names)} FROM input ORDER BY {key}, {names[ids] if by_time else 'n'}"
    carried = pa.schema(zip(names, map(_carrier, schema.types), strict=True))

    def numbered() -> Iterator[pa.Table]:
        row = 0
        for batch in _all_rows(dataset, "Sorting", context):
            batch = batch.rename_columns(names).cast(carried)
            yield batch.append_column("n", pa.array(np.arange(row, row := row + len(batch))))

    def restored(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        first = next(batches)
        advance = context.stage("Merging", "rows", len(dataset))
        for batch in chain([first], batches):
            yield batch.rename_columns(schema.names)
            advance(len(batch))

    with closing(context.database.query(query, _COPIED_ROWS, input=numbered())) as batches:
        options = {"use_dictionary": [*table.id_cols, *table.time_cols], "write_statistics": False}
        write_parquet(context.folder.regrouped, schema, restored(batches), **options)
    context.folder.drop_copies()
    return ParquetDataset.open([File.local(context.folder.regrouped)], schema.names, context.pool)


def _carrier(kind: pa.DataType) -> pa.DataType:
    """A type that DuckDB gives back with the same bits."""
    if pa.types.is_timestamp(kind):
        return pa.int64()
    return pa.float32() if kind == pa.float16() else kind

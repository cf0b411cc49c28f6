"""Joins saved weights and future inputs by id, in input order, so that a shard reads its own."""

from collections.abc import Iterable
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.data.arrays import Ints
from tsengine.data.parse.ids import labels_of
from tsengine.errors import InputError, option
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.database import aliases, numbered
from tsengine.jobs.input.dataset import ParquetDataset
from tsengine.jobs.input.files import File
from tsengine.jobs.location import Location
from tsengine.jobs.output.parquet import parquet_writer, read_batches, write_parquet
from tsengine.jobs.run import series_weights

ROW = "tsengine.row"  # the column that holds the first input row of a row's series
_FUTURE_ROWS = 1 << 16


def join_weights(
    rows: Iterable[pa.Table], size: int, context: JobContext, keep_absent: bool
) -> None:
    """`size` is the bytes per series. `keep_absent` keeps those of series not in the input."""
    query = """SELECT label, ensemble, weights, row FROM saved LEFT JOIN series USING (label)
        ORDER BY row"""
    folder, batch_rows = context.folder, max(1, series_weights.BYTES_AT_ONCE // (size + 64))
    schema = series_weights.SCHEMA.append(pa.field(ROW, pa.int64()))
    saved = chain([series_weights.SCHEMA.empty_table()], rows)
    series = read_batches([folder.index], ["label", "row"])
    with (
        closing(context.database.query(query, batch_rows, saved=saved, series=series)) as found,
        parquet_writer(folder.weights, schema, use_dictionary=False, write_statistics=[ROW]) as own,
        parquet_writer(folder.absent, series_weights.SCHEMA, use_dictionary=False) as absent,
    ):
        for batch in found:
            batch = batch.rename_columns(schema.names).cast(schema)
            if len(known := batch.filter(batch[ROW].is_valid())):
                own.write_table(known)
            if keep_absent and len(known) < len(batch):
                absent.write_table(batch.filter(batch[ROW].is_null()).drop_columns(ROW))
    if not keep_absent:
        folder.absent.remove()


def join_future(future: ParquetDataset, id_cols: tuple[str, ...], context: JobContext) -> None:
    """Without `id_cols`, every series gets all the rows."""
    if not len(future):
        raise InputError(f"{option('future')} has no rows")
    schema = pa.schema(field for field in future.schema if field.name not in id_cols)
    schema = schema.append(pa.field(ROW, pa.int64()))
    *names, label = aliases(len(schema))
    query = f"""SELECT {", ".join(names)}, row
        FROM future JOIN series ON {f"{label} = label" if id_cols else "true"} ORDER BY row, n"""
    rows = numbered(_labelled(batch, id_cols) for batch in future.batches(_FUTURE_ROWS))
    series = read_batches([context.folder.index], ["label", "row"])
    with closing(context.database.query(query, _FUTURE_ROWS, future=rows, series=series)) as found:
        renamed = (batch.rename_columns(schema.names) for batch in found)
        write_parquet(context.folder.future, schema, renamed)


def _labelled(rows: pa.Table, id_cols: tuple[str, ...]) -> pa.Table:
    """With a last column of labels in place of the ids."""
    labels = labels_of(rows.select(id_cols)) if id_cols else pa.nulls(len(rows), pa.string())
    return rows.drop_columns(id_cols).append_column(ROW, labels)


def rows_of_series(path: Location, starts: Ints) -> pa.Table:
    """The joined rows of the series that start at these input rows, which are in order."""
    first, last = starts[0], starts[-1]
    with File.at(path).opened() as source:
        reader = pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True)
        groups = (reader.metadata.row_group(number) for number in range(reader.num_row_groups))
        ranges = (group.column(group.num_columns - 1).statistics for group in groups)
        wanted = [n for n, rows in enumerate(ranges) if rows.min <= last and first <= rows.max]
        rows = reader.read_row_groups(wanted, use_threads=False)
    return rows.filter(np.isin(rows[ROW].to_numpy(), starts))

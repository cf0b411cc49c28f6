"""Infers the schema once, from the sample, so that every shard parses its rows the same way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise, starmap

import numpy as np
import pyarrow as pa

from tsengine.data import Grid, Table
from tsengine.data.arrays import Bools, Ints
from tsengine.data.frames import Column, InputFrame, is_text
from tsengine.data.infer.absent_rows import SparseTableError
from tsengine.data.infer.column_types import SAMPLE_CELLS, holds_quantities
from tsengine.data.infer.decimal_marks import DecimalMarks
from tsengine.data.infer.input_kinds import resolve_inputs
from tsengine.data.infer.schema import TableSchema, infer_schema
from tsengine.data.panel_builder import PanelBuilder
from tsengine.data.parse.faults import raise_first
from tsengine.data.parse.ids import factorize
from tsengine.data.parse.missing import without_marks
from tsengine.data.parse.numbers import decimal_mark
from tsengine.data.parse.runs import id_runs
from tsengine.data.parse.time_columns import Times, parse_times
from tsengine.errors import InputError, option, prefixed
from tsengine.jobs.context import JobContext
from tsengine.jobs.input import joins
from tsengine.jobs.input.grouping import GroupedDataset, ShardRows
from tsengine.jobs.input.shard_index import ShardIndex
from tsengine.jobs.location import Location
from tsengine.jobs.output.parquet import read_batches
from tsengine.jobs.run.executors import Value


def sample_schema(
    sample: pa.Table, table: Table, marks: DecimalMarks, grid: Grid | None
) -> TableSchema:
    """With the formats and the grid that most rows follow, unless a saved model has a grid."""
    values, decimal = sample[table.target_col], marks.given
    if is_text(values):  # as in `read`, the first cells nearly always show the mark
        cells = without_marks(values, table.marks)
        decimal = decimal or decimal_mark(cells[:SAMPLE_CELLS])
        decimal = decimal or marks.resolve(cells.unique(), str(table.target_col), lambda _: "a row")
    numeric_static = [name for name in table.static if _is_numeric(sample[name])]
    if grid is None:
        table = resolve_inputs(sample, table)
    schema = _infer_times(sample, table.id_cols, table, grid)
    return replace(schema, decimal=decimal, numeric_static=numeric_static)


def _is_numeric(column: Column) -> bool:
    return holds_quantities(column) if is_text(column) else bool(pa.types.is_floating(column.type))


def _infer_times(
    rows: pa.Table, ids: Sequence[str], table: Table, grid: Grid | None
) -> TableSchema:
    """From all times, as `to_panel` does. If that fails, from all that fit the commonest ones."""
    bounds = id_runs(rows, ids)[0]
    series = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    if not table.time_cols:
        times = Times.in_row_order(series)
        return infer_schema(times, series, table, grid or Grid("integer"), sampled=True)
    rows = rows.select(table.time_cols)
    codes = factorize({name: rows[name] for name in table.time_cols}, "time")[0]
    if codes.max() < 0:
        raise InputError(f"column {table.time_cols[0]!r} holds no time: check {option('time_col')}")
    try:
        return _from_readable(rows.filter(codes >= 0), series[codes >= 0], table, grid)
    except SparseTableError:
        raise
    except InputError:
        counts = np.append(np.bincount(codes[codes >= 0]), 0)
        for share in (1 / 2, 1 / 20):
            with suppress(InputError):
                common = (counts > share * counts.max())[codes]
                found = _from_readable(rows.filter(common), series[common], table, grid)
                fits = _fit(rows, series, common, found)
                return _from_readable(rows.filter(fits), series[fits], table, grid)
        raise


def _fit(rows: pa.Table, series: Ints, common: Bools, schema: TableSchema) -> Bools:
    """Which rows lie on the schema's grid, near the `common` ones."""
    times = parse_times(InputFrame(rows), schema.table, series, schema.time_format)
    positions, exact = (
        np.append(one, False)[times.codes] for one in schema.grid.locate(times.stamps)
    )
    usual, reach = positions[common & exact].astype(float), schema.longest_gap or 0
    return np.asarray(
        exact & (positions >= usual.min() - reach) & (positions <= usual.max() + reach)
    )


def _from_readable(rows: pa.Table, series: Ints, table: Table, grid: Grid | None) -> TableSchema:
    times = parse_times(InputFrame(rows), table, series)
    if not times.faults:
        return infer_schema(times, series, table, grid, sampled=True)
    if (readable := times.codes >= 0).mean() <= 0.5:
        raise_first(times.faults, lambda _: "a row")
    return _from_readable(rows.filter(readable), series[readable], table, grid)


def future_schema(path: Location, schema: TableSchema) -> TableSchema:
    """Future inputs may write their times in another format than the history does."""
    if (rows := next(read_batches([path]), None)) is None:
        return schema
    try:
        with prefixed("the future inputs"):
            found = _infer_times(rows, [joins.ROW], schema.table, schema.grid)
    except InputError:
        if not any(is_text(rows[name]) for name in schema.table.time_cols):
            raise
        return schema  # each series with text that is unlike the history's then gets a reason
    return replace(schema, table=found.table, zoned=found.zoned)


def with_all_open_times(
    schema: TableSchema,
    dataset: GroupedDataset,
    index: ShardIndex,
    sample: pa.Table,
    context: JobContext,
) -> TableSchema:
    """Other series may have rows at times that are closed in the sample. They count as one more."""
    table, grid = schema.table, schema.grid
    if grid == grid.always_open or table.freq or len(sample) == index.boundaries[-1]:
        return schema
    check = partial(_at_closed_times, schema)
    found = _of_each_shard(check, "Checking closed times", dataset, index, context)
    if not len(closed := _distinct(pa.concat_tables(found))):
        return schema
    lengths = np.append(np.diff(id_runs(sample, table.id_cols)[0]), len(closed))
    rows = pa.concat_tables([sample.select(table.time_cols).cast(closed.schema), closed])
    rows = rows.append_column(joins.ROW, pa.array(np.repeat(np.arange(len(lengths)), lengths)))
    return replace(schema, grid=_infer_times(rows, [joins.ROW], table, None).grid)


def _at_closed_times(schema: TableSchema, shard: ShardRows) -> pa.Table:
    cells, grid = _distinct(shard.read().select(schema.table.time_cols)), schema.grid
    times = parse_times(InputFrame(cells), schema.table, np.arange(len(cells)), schema.time_format)
    if not len(stamps := times.stamps):
        return cells[:0]
    closed = grid.always_open.locate(stamps)[1] & ~grid.locate(stamps)[1]
    return cells.filter(np.append(closed, False)[times.codes])


def _distinct(cells: pa.Table) -> pa.Table:
    return factorize({name: cells[name] for name in cells.column_names}, "time")[1]


def with_common_end(
    schema: TableSchema,
    dataset: GroupedDataset,
    index: ShardIndex,
    sample: pa.Table,
    h: int,
    context: JobContext,
) -> TableSchema:
    """With `gaps="zero"`, every series is filled up to the last time of any valid one."""
    if schema.table.gaps != "zero" or schema.end is not None:
        return schema
    if not len(usual := _valid_ends(sample, schema, h)):
        return schema
    limit = int(np.quantile(usual, 0.9, method="lower")) + (schema.longest_gap or 0)
    find = partial(_last_end, schema, h, limit)
    ends = _of_each_shard(find, "Finding the last time", dataset, index, context)
    return replace(schema, end=max(chain.from_iterable(ends)))


def _of_each_shard(
    task: Callable[[ShardRows], Value],
    stage: str,
    dataset: GroupedDataset,
    index: ShardIndex,
    context: JobContext,
) -> list[Value]:
    shards: Iterator[ShardRows] = starmap(dataset.row_range, pairwise(index.boundaries))
    advance, results = context.stage(stage, "shards", len(index.series)), []
    with context.workers(dataset.footprint.of_shard(index.largest_shard)) as pool:
        for result in pool.map(task, shards):
            results.append(result)
            advance(1)
    return results


def _valid_ends(rows: pa.Table, schema: TableSchema, h: int) -> Ints:
    builder = PanelBuilder.of_grouped(rows, schema, h)
    return builder.ends[builder.index.valid]


def _last_end(schema: TableSchema, h: int, limit: int, shard: ShardRows) -> list[int]:
    ends = _valid_ends(shard.read(), schema, h)
    return [int(end) for end in np.sort(ends[ends <= limit])[-1:]]

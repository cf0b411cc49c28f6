"""Which column holds what, inferred from rows that later ones do not contradict."""

from functools import partial
from itertools import pairwise, starmap

import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import Table
from tsengine.data.frames import Column, InputFrame, converting
from tsengine.data.infer.column_roles import is_row_number, resolve_columns
from tsengine.data.infer.column_types import column_type
from tsengine.data.messages import format_names
from tsengine.data.table_options import STANDARD_NAMES
from tsengine.errors import InputError, option
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import BATCH_ROWS, ParquetDataset, RowRange
from tsengine.jobs.input.footer import matching_column

_HEAD_BYTES = 1 << 23  # an input of this size is seen whole, as a forecaster sees it


def resolve_roles(dataset: ParquetDataset, table: Table, context: JobContext) -> Table:
    """The table with every column named."""
    names = dataset.schema.names
    inferred = [
        key
        for key, standard in STANDARD_NAMES.items()
        if getattr(table, key) is None and not matching_column(names, standard)
    ]
    if not inferred:
        return resolve_columns(InputFrame(dataset.schema.empty_table()), table)
    size = max(1, _HEAD_BYTES // dataset.footprint.row)
    rows = _excerpt(dataset, size, context)
    found = resolve_columns(InputFrame(rows), table, from_file=True)
    if "id_col" in inferred and len(dataset) > size and found.duplicates != "error":
        _check_merging(rows, found)
    return found


def _excerpt(dataset: ParquetDataset, size: int, context: JobContext) -> pa.Table:
    """The first rows, and as many from where each column that is constant in them changes.

    So it has a second day of a table that comes by date, and a second store of one by store.
    """
    head = pa.concat_tables(dataset.row_range(0, min(size, len(dataset))).batches())
    with converting(*head.column_names):
        head.validate(full=True)
    if len(head) == len(dataset):
        return head
    plain = (field.name for field in head.schema if not pa.types.is_nested(field.type))
    constant = {
        name: head[name][:1] for name in plain if _first_change(head[name], head[name][:1]) < 0
    }
    starts: dict[str, int] = {}
    with context.workers() as pool:
        ranges = starmap(dataset.row_range, pairwise(dataset.split_points(BATCH_ROWS)))
        for found in pool.map(partial(_changes, constant), ranges if constant else ()):
            if len(starts := found | starts) == len(constant):
                break
    firsts = sorted(set(starts.values()))
    size = max(1, 2 * size // max(2, len(firsts)))
    edges = ((a, min(a + size, b)) for a, b in pairwise([*firsts, len(dataset)]))
    return pa.concat_tables(
        [head, *(b for one in edges for b in dataset.row_range(*one).batches())]
    )


def _changes(constant: dict[str, Column], rows: RowRange) -> dict[str, int]:
    """The first row at which each of these columns has another value."""
    found, row = dict[str, int](), rows.start
    for batch in rows.batches(list(constant)):
        changes = {name: _first_change(batch[name], value) for name, value in constant.items()}
        found = {name: row + at for name, at in changes.items() if at >= 0} | found
        row += len(batch)
    return found


def _first_change(column: Column, value: Column) -> int:
    """-1 if every cell is the one of `value`."""
    if pa.types.is_null(column.type):
        return -1
    return int(pc.index(pc.is_in(column, value.combine_chunks()), False).as_py())


def _check_merging(rows: pa.Table, table: Table) -> None:
    """Further on, another column may tell apart the rows that `duplicates=` would merge."""
    others = [
        name
        for name in rows.column_names
        if name not in table.used_cols
        and column_type(rows[name]) in ("text", "integers")
        and not is_row_number(name, rows[name])
        and 1 < len(rows[name].unique()) < len(rows)
    ]
    if others:
        raise InputError(
            f"{option('duplicates', table.duplicates)} would merge rows that may differ in "
            f"{format_names(others)}: name one or more of {format_names([*table.id_cols, *others])}"
            f" with {option('id_col')}, or pass {option('id_col', '')} for a single series"
        )

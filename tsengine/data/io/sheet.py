"""A sheet of text cells, from a CSV file or a workbook, without its padding and margins."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data.arrays import Bools
from tsengine.data.frames import Column, stacked
from tsengine.data.infer.column_types import cell_types
from tsengine.data.parse.numbers import looks_numeric
from tsengine.errors import InputError, check_int, option

MAX_COLUMNS = 20_000
_MAX_SKIPPED = 2**20
SEARCH_ROWS = 100  # rows within which the header lies, and likewise the notes at the end


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"it has {columns:,} columns, and at most {MAX_COLUMNS:,} are read: "
            f"save it with a row for each series and time"
        )


def check_skips(rows: int | None, footer: int | None) -> tuple[int, int]:
    top = check_int(option("skip_rows"), rows or 0, 0, _MAX_SKIPPED)
    return top, check_int(option("skip_footer"), footer or 0, 0, _MAX_SKIPPED)


def split_footer(cells: pa.Table, rows: int) -> tuple[pa.Table, pa.Table]:
    cut = max(0, len(cells) - rows)
    return cells.slice(0, cut), cells.slice(cut)


def trim(cells: pa.Table) -> pa.Table:
    """Without padding and blank rows. Among a lone column's numbers, a blank is a missing one."""
    columns = [pc.utf8_trim_whitespace(column) for column in cells.columns]
    used = np.zeros(len(cells), bool)
    for column in columns:
        used |= _filled(column)
        if used.all():
            break
    if len(columns) == 1 and not used.all():
        numbers = np.flatnonzero(looks_numeric(columns[0]).fill_null(False))
        if len(numbers) > 1 and not _is_double_spaced(numbers, used.mean()):
            used[numbers[0] : numbers[-1]] = True
    cells = pa.table(columns, names=cells.column_names)
    return cells if used.all() else cells.filter(used)


def _is_double_spaced(rows: NDArray[np.intp], filled_share: float) -> bool:
    """Whether nearly all of these rows have the same number of blank ones after them."""
    counts = np.bincount(np.diff(rows))
    return filled_share <= 0.6 and bool(counts[2:].max(initial=0) > 0.8 * counts.sum())


def drop_margins(table: pa.Table) -> pa.Table:
    """Without empty columns that have no name, and without notes under the last row."""
    named = [name not in (unnamed(n), str(n + 1)) for n, name in enumerate(table.column_names)]
    filled = [column.null_count < len(column) for column in table.columns]
    table = table.select(np.flatnonzero(np.logical_or(named, filled)).tolist())
    if table.num_columns < 2:
        return table
    return table.slice(0, len(table) - _count_notes(table.slice(max(0, len(table) - SEARCH_ROWS))))


def _count_notes(tail: pa.Table) -> int:
    """The last rows that hold no number or date: a lone remark, or a mark and its meaning."""
    last = (column[-1].as_py() or "" for column in tail.columns)
    if not len(tail) or any(cell.replace(".", "", 1).isdecimal() for cell in last):
        return 0  # as nearly always
    cells = stacked(tail.columns)
    distinct = cells.fill_null("").dictionary_encode()
    codes = distinct.indices.to_numpy().reshape(-1, len(tail))  # [columns, rows]
    kinds = cell_types(distinct.dictionary)[codes]
    data = np.flatnonzero(np.isin(kinds, ("numbers", "dates")).any(axis=0))
    if not len(data):
        return 0
    first, words = data[-1] + 1, kinds == "text"
    alone = ~np.any([_filled(column) for column in tail.columns[1:]], axis=0) & words[0]
    repeats = (codes[:, :, None] == codes[:, None, :first]).any(axis=2) & words  # such as an id
    explains = words[1:].any(axis=0) & ~repeats.any(axis=0)
    if not (kinds[:, :first] == "dates").all(axis=1).any():  # a row without a date may be data
        explains &= np.logical_or.accumulate(alone & (np.arange(len(tail)) >= first))
    return int(np.append((alone | explains)[first:][::-1], False).argmin())


def _filled(column: Column) -> Bools:
    return np.asarray(pc.not_equal(column, "").fill_null(False))


def unnamed(number: int) -> str:
    return f"Unnamed: {number}"

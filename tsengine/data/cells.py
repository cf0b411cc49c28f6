"""A sheet of text cells, from a CSV file or a workbook: where its header is, and its body."""

import dataclasses
from collections import Counter
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data import wording
from tsengine.data.arrays import Bools, Ints
from tsengine.data.contents import cell_contents, content
from tsengine.data.frames import Column
from tsengine.data.numerals import looks_numeric
from tsengine.data.times import SERIAL_DAYS, YEARS, compact_format

Cells: TypeAlias = NDArray[np.object_]  # text, and None past the end of a short row

MOST_COLUMNS = 20_000
TOP = 100  # rows within which the header lies
JUDGED = 40  # columns by which a row is told from a header


@dataclasses.dataclass(frozen=True)
class Heading:
    names: tuple[str, ...]
    skip: int  # rows before the data, not counting blank ones

    @classmethod
    def of(cls, cells: pa.Table, header: bool | None = None) -> "Heading":
        """For cells without blank rows. Without a header, columns are called 1, 2, 3..."""
        if not len(cells):
            raise ValueError("it is empty")
        top = np.array([column[:TOP].to_pylist() for column in cells.columns], object).T
        filled = top.astype(bool)
        fits, misfits, dated = _compare(cells)
        titles = ~filled[:, 1:].any(axis=1) & (2 * filled[:, 1:].any(axis=1).sum() > len(top))
        titles &= ~dated
        first = int(titles.argmin())
        row = None if header is False else _header_row(top, filled, misfits * ~dated * ~titles)
        if row is None and header is None and not fits.any():
            row = first  # nothing but text
        if row is None and (header or (header is None and _counts_periods(top[first], cells))):
            row = first
        if row is None:
            return cls(tuple(str(number + 1) for number in range(cells.num_columns)), first)
        names = _distinct([cell for cell in top[row] if cell is not None])
        units = row + 2 < len(top) and dated[row + 2] and not fits[row + 1]
        return cls(names, row + 1 + bool(units))

    def name(self, body: pa.Table, rows_before: int = 0) -> pa.Table:
        """The rows under the header, with its names and with null for empty cells."""
        columns = [pc.if_else(pc.equal(column, ""), None, column) for column in body.columns]
        for column in columns[len(self.names) :]:
            if column.null_count < len(column):
                row = rows_before + pc.index(column.is_valid(), True).as_py()
                raise ValueError(
                    f"{wording.row(row)} has more cells than the header's {len(self.names)}: "
                    f"put quotes around a cell that holds the separator, or pass separator="
                )
        return pa.table(columns[: len(self.names)], names=self.names)


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"it has {columns:,} columns, and at most {MOST_COLUMNS:,} are read: "
            f"save it with a row for each series and time"
        )


def trimmed(cells: pa.Table) -> pa.Table:
    """Without padding and blank rows. Among a lone column's numbers, a blank is a missing one."""
    columns = [pc.utf8_trim_whitespace(column) for column in cells.columns]
    used = np.zeros(len(cells), bool)
    for column in columns:
        used |= _filled(column)
    if len(columns) == 1 and not used.all() and used.mean() > 0.6:  # not double-spaced
        numbers = np.flatnonzero(looks_numeric(columns[0]).fill_null(False))
        if len(numbers):
            used[numbers[0] : numbers[-1]] = True
    cells = pa.table(columns, names=cells.column_names)
    return cells if used.all() else cells.filter(used)


def without_margins(table: pa.Table) -> pa.Table:
    """Without empty columns that have no name, and without notes under the last row."""
    table = table.select(
        [
            name
            for number, (name, column) in enumerate(
                zip(table.column_names, table.columns, strict=True)
            )
            if column.null_count < len(column) or name not in (_unnamed(number), str(number + 1))
        ]
    )
    if table.num_columns < 2:
        return table
    tail = table.slice(max(0, len(table) - TOP))
    alone = ~np.any([_filled(column) for column in tail.columns[1:]], axis=0)
    if not alone[-1:].any():
        return table
    notes = alone & (cell_contents(tail[0]) == "text")
    return table.slice(0, len(table) - int(notes[::-1].argmin()))


def _filled(column: Column) -> Bools:
    return np.asarray(pc.not_equal(column, "").fill_null(False))


def _compare(cells: pa.Table) -> tuple[Ints, Ints, Bools]:
    """Each top row's cells like and unlike their column's numbers or dates; has it a date?"""
    fits, misfits = np.zeros((2, min(len(cells), TOP)), np.int64)
    dated = fits.astype(bool)
    lower = cells.slice(min(len(cells) // 2, TOP), 10 * TOP)
    for number, column in enumerate(lower.columns[:JUDGED]):
        kind = {"whole": "numbers"}.get(found := content(column), found)
        if kind in ("numbers", "dates"):
            own = cell_contents(cells[number][:TOP])
            fits += own == kind
            misfits += (own != kind) & (own != "nothing")
            dated |= (own == kind) & (kind == "dates")
    return fits, misfits, dated


def _header_row(top: Cells, filled: Bools, misfits: Ints) -> int | None:
    """The row least like the data, above the first three that are like them."""
    full = 2 * filled.sum(axis=1) >= np.median(filled.sum(axis=1))
    data = np.append(full & (misfits == 0), [True] * 3)
    start = int((data[:-2] & data[1:-1] & data[2:]).argmax())
    scores = (misfits * full)[:start]
    if not scores.any():
        return None
    rows = np.flatnonzero(scores == scores.max())
    rows = rows[rows < rows[0] + data[rows[0] :].argmax()]  # a header may be repeated lower down
    for row in rows[::-1]:  # of equals, the lowest, unless it starts as the next row does
        if row + 1 == len(top) or not filled[row, 0] or top[row, 0] != top[row + 1, 0]:
            return int(row)
    return int(rows[0])


def _counts_periods(row: Cells, cells: pa.Table) -> bool:
    """Whether a row is a name and then years, months or 1, 2, 3, over a column of names."""
    numbers = [int(cell) for cell in row if cell and cell.isdecimal() and len(cell) <= 8]
    if len(numbers) < 3 or content(cells[0][1:]) == "dates" or (row[0] or "").isdecimal():
        return False
    steps = np.diff(numbers)
    if min(numbers) >= 1700_01:  # 202401 or 20240131
        return bool((steps > 0).all() and compact_format(np.array(numbers)))
    dates = any(low <= min(numbers) <= max(numbers) <= high for low, high in (YEARS, SERIAL_DAYS))
    return bool(
        (steps == steps[0]).all() and steps[0] and (dates or numbers[:2] in ([0, 1], [1, 2]))
    )


def _distinct(cells: list[str]) -> tuple[str, ...]:
    names = [cell or _unnamed(number) for number, cell in enumerate(cells)]
    counts = Counter(names)
    return tuple(
        name if counts[name] == 1 else f"{name} ({number + 1})" for number, name in enumerate(names)
    )


def _unnamed(number: int) -> str:
    return f"Unnamed: {number}"

"""Where a sheet's header is, if it has one: the row that is least like the data under it."""

import dataclasses
from collections import Counter
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data.arrays import Bools, Ints
from tsengine.data.frames import null_where, stacked
from tsengine.data.infer.column_names import is_time_or_id_name
from tsengine.data.infer.column_types import SAMPLE_COLUMNS, cell_types, column_type
from tsengine.data.io.sheet import SEARCH_ROWS, unnamed
from tsengine.data.messages import format_names, format_row
from tsengine.data.parse.time_cells import SERIAL_DAYS, compact_format
from tsengine.data.time.frequency import YEARS
from tsengine.errors import InputError, option

Cells: TypeAlias = NDArray[np.object_]  # text, and None past the end of a short row

_MAX_HEADER_ROWS = 4


@dataclasses.dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    skip: int  # rows before the data, not counting blank ones

    @classmethod
    def of(cls, cells: pa.Table, header: bool | None = None, on_top: bool = False) -> "Header":
        """For cells without blank rows. Without a header, columns are called 1, 2, 3...

        `on_top` says that the first row is no title.
        """
        if not len(cells):
            raise InputError("it is empty")
        top = np.array([column[:SEARCH_ROWS].to_pylist() for column in cells.columns], object).T
        filled = top.astype(bool)
        matches, mismatches, dated, undated = _score_rows(cells)
        titles = ~filled[:, 1:].any(axis=1) & (2 * filled[:, 1:].any(axis=1).sum() > len(top))
        titles &= ~dated & (not on_top)
        first = int(titles.argmin())
        row = None if header is False else _header_row(top, filled, mismatches * ~dated * ~titles)
        if on_top and row is not None:
            row = 0
        like_data = (matches >= mismatches) & ~undated
        numeric = first if on_top else int(matches.astype(bool).argmax())  # under any titles
        periods = (one for one in (first, numeric) if _holds_periods(top, one, cells))
        if header is not False and (row is None or like_data[row]):
            row = next(periods, row)
        if row is not None and header is None and like_data[row]:
            row = row if _is_header(top, row, cells) else None
        if row is None and header is not False:
            only_text = not matches.any()
            row = first if header or only_text else None
        if row is None:
            return cls(tuple(str(number + 1) for number in range(cells.num_columns)), first)
        more = _further_rows(top[row + 1 :], matches[row + 1 :], dated[row + 1 :])
        above = [row - 1] if row and mismatches[row - 1] == mismatches[row] > 0 else []
        return cls(_names(top, [*above, *range(row, row + 1 + more)], row), row + 1 + more)

    def name(self, body: pa.Table, rows_before: int = 0) -> pa.Table:
        """The rows under the header, with its names and with null for empty cells."""
        columns = [null_where(column, pc.equal(column, "")) for column in body.columns]
        for column in columns[len(self.names) :]:
            if column.null_count < len(column):
                row = rows_before + pc.index(column.is_valid(), True).as_py()
                raise InputError(
                    f"{format_row(row)} has more cells than the header's {len(self.names)}: put"
                    f" quotes around a cell that holds the separator, or pass {option('separator')}"
                )
        return pa.table(columns[: len(self.names)], names=self.names)


def advice_on_margins(table: pa.Table) -> str:
    """For an error's message, if the first or last rows of a table of text are unlike the rest."""
    if not len(table):
        return ""
    advice, backwards = [], np.arange(len(table))[::-1][: 11 * SEARCH_ROWS]
    if table.column_names[0] == "1" or table.num_columns < 2 or _starts_oddly(table):
        advice.append(f"{option('skip_rows')} leaves out lines above the header")
    if _starts_oddly(table.take(backwards)):
        advice.append(f"{option('skip_footer')} leaves out rows at the end")
    return f" ({', and '.join(advice)})" if advice else ""


def _starts_oddly(rows: pa.Table) -> bool:
    matches, mismatches, dated, _ = _score_rows(rows)
    return bool(not dated[0] if dated.any() else mismatches[0] or matches[0] < np.median(matches))


def _score_rows(cells: pa.Table) -> tuple[Ints, Ints, Bools, Bools]:
    """For each top row: how many cells are like, and unlike, the numbers or dates under them;
    and whether it has a date, and anything else, in a column of dates."""
    lower = cells.slice(min(len(cells) // 2, SEARCH_ROWS), 10 * SEARCH_ROWS)
    types = [column_type(column) for column in lower.columns[:SAMPLE_COLUMNS]]
    kinds = np.array(["numbers" if kind == "integers" else kind for kind in types])
    typed = np.flatnonzero(np.isin(kinds, ("numbers", "dates")))
    top = cells.select(typed.tolist()).slice(0, SEARCH_ROWS)
    own = cell_types(stacked(top.columns)).reshape(len(typed), min(len(cells), SEARCH_ROWS))
    alike, of_dates = own == kinds[typed, None], kinds[typed] == "dates"
    mismatches = (~alike & (own != "empty")).sum(axis=0)
    return alike.sum(axis=0), mismatches, alike[of_dates].any(axis=0), ~alike[of_dates].all(axis=0)


def _header_row(top: Cells, filled: Bools, mismatches: Ints) -> int | None:
    """The row least like the data, above the first three that are like them."""
    full = 2 * filled.sum(axis=1) >= np.median(filled.sum(axis=1))
    data = np.append(full & (mismatches == 0), [True] * 3)
    start = int((data[:-2] & data[1:-1] & data[2:]).argmax())
    scores = (mismatches * full)[:start]
    if not scores.any():
        return None
    rows = np.flatnonzero(scores == scores.max())
    rows = rows[rows < rows[0] + data[rows[0] :].argmax()]  # a header may be repeated lower down
    variety = np.array([len(set(top[row])) for row in rows])
    rows = rows[variety == variety.max()]
    for row in rows[::-1]:  # of equals, the lowest, unless it starts as the next row does
        if row + 1 == len(top) or not filled[row, 0] or top[row, 0] != top[row + 1, 0]:
            return int(row)
    return int(rows[0])


def _further_rows(below: Cells, matches: Ints, dated: Bools) -> int:
    """More of a header, such as units, lies above the first date, and has none of its row's ids."""
    count = int((matches > 0).argmax()) if dated.any() else 0
    if not count or count > _MAX_HEADER_ROWS or not dated[count]:
        return 0
    return 0 if ((below[:count] == below[count]) & below[count].astype(bool)).any() else count


def _is_header(top: Cells, row: int, cells: pa.Table) -> bool:
    """For a row that is mostly numbers, such as a text id and its values above numeric ids."""
    texts = [cell for cell in top[row] if cell]
    if any(map(is_time_or_id_name, texts)) or _holds_periods(top, row, cells):
        return True
    if _shares_first_cell(top, row):
        return False
    raise InputError(
        f"the row {format_names(texts, 5)} could be the header or data: "
        f"pass {option('header', True)} or {option('header', False)}"
    )


def _shares_first_cell(top: Cells, row: int) -> bool:
    """As the rows of one series do, with their id."""
    starts = top[max(0, row - 1) : row + 2, 0].tolist()
    return bool(top[row, 0] and starts.count(top[row, 0]) > 1)


def _holds_periods(top: Cells, row: int, cells: pa.Table) -> bool:
    """Whether a row is a name and then years, months or 1, 2, 3, over a column of names."""
    numbers = [int(cell) for cell in top[row] if cell and cell.isdecimal() and len(cell) <= 8]
    if len(numbers) < 3 or column_type(cells[0][1:]) == "dates" or (top[row, 0] or "").isdecimal():
        return False
    if _shares_first_cell(top, row):
        return False
    steps = np.diff(numbers)
    if min(numbers) >= 1700_01:  # 202401 or 20240131
        return bool((steps > 0).all() and compact_format(np.array(numbers)))
    dates = any(low <= min(numbers) <= max(numbers) <= high for low, high in (YEARS, SERIAL_DAYS))
    counts = numbers[:2] in ([0, 1], [1, 2])
    return bool((steps == steps[0]).all() and steps[0] and (dates or counts))


def _names(top: Cells, rows: list[int], main: int) -> tuple[str, ...]:
    """From the `main` one of a header's `rows`. The others tell equal names apart."""
    cells = [cell for cell in top[main] if cell is not None]
    counts = Counter(filter(None, cells))
    for number, cell in enumerate(cells):
        if counts[cell] > 1:
            cells[number] = " ".join(filter(None, top[rows, number]))
    if rows[-1] > main and top[rows[-1], 0] and not top[rows[-1], 1:].any():
        cells[0] = top[rows[-1], 0]  # as pandas writes the name of an index
    names = [cell or unnamed(number) for number, cell in enumerate(cells)]
    counts = Counter(names)
    return tuple(f"{name} ({n})" if counts[name] > 1 else name for n, name in enumerate(names, 1))

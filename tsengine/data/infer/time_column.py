"""Which columns hold the time. The order of the rows is the time only if no column could be."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tsengine.data.arrays import Floats
from tsengine.data.frames import Column, InputFrame, decoded, is_binary, is_text
from tsengine.data.infer.column_names import (
    TIME_NAME,
    TOTAL,
    at_most_one,
    is_unnamed,
    normalize_name,
)
from tsengine.data.infer.column_types import SAMPLE_CELLS, column_type
from tsengine.data.parse.date_parts import PARTS
from tsengine.data.parse.ids import factorize
from tsengine.data.parse.numbers import parse_numbers
from tsengine.data.parse.time_cells import SERIAL_DAYS, compact_format
from tsengine.data.time.frequency import YEARS, are_years
from tsengine.errors import InputError, option

_TIME_WORD = re.compile(
    r"\b(date|datetime|timestamp|period|year|quarter|month|week|epoch|fy|yr|qtr|wk|dt|datum|jahr)\b"
)
_PERIOD = (  # such as 3. März 2024, 2020/21, FY21, Q3, Week 12 or January
    r"\d\d+\D+\d\d|\W\d{4}|^(1[789]|2[01])\d\d\D|^(fy|cy|q|kw|wk|week|month|day|period|year) ?\d+$"
    r"|^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|\w*ber)?\.?$"
)
_UNIX_SECONDS = (6e8, 2.5e9)  # 1989 to 2049


def infer_times(source: InputFrame, free: list[str], targeted: bool = False) -> list[str]:
    """Unless the target is known, the only column of numbers is not the time."""
    types = {name: column_type(source[name]) for name in free}
    candidates = [name for name in free if types[name] == "dates"]
    clocks = [name for name in free if types[name] == "times of day"]
    if len(candidates) == 1 and len(clocks) == 1:
        return candidates + clocks
    if not candidates:
        called = {normalize_name(name): name for name in free}
        for parts in (*(PARTS[:n] for n in (5, 4, 3, 2)), ("year", "quarter"), ("year", "week")):
            if all(part in called for part in parts):
                return [called[part] for part in parts]
        candidates = [name for name in free if TIME_NAME.fullmatch(normalize_name(name))]
    if not candidates:
        integers = (n for n in _besides_target(source, free, targeted) if types[n] == "integers")
        candidates = [name for name in integers if _holds_dates(name, source[name])]
    return at_most_one(candidates, "time", "time_col")


def reject_possible_times(source: InputFrame, free: list[str], targeted: bool = False) -> None:
    """For a table in which no column is known to be the time."""
    for name in _besides_target(source, free, targeted):
        if _may_hold_times(name, source[name]):
            raise _undecided(name, source[name])


def check_row_order(source: InputFrame, free: list[str], ids: Sequence[str]) -> None:
    """Rejects rows that end in a total, or that another column numbers in another order."""
    for name in free:
        column = decoded(source[name])
        last = column.drop_null()[-1:].to_pylist() if is_text(column) else []
        if last and TOTAL.fullmatch(normalize_name(last[0])):
            raise InputError(
                f"column {name!r} ends with {last[0]!r}, which would be taken as the newest "
                f"step: drop those rows, as {option('skip_footer')} does in a file, or pass "
                f"{option('time_col', '')} to take all rows in order"
            )
        if not is_unnamed(name) and _counts_in_another_order(source, name, ids):
            raise _undecided(name, column)


def _undecided(name: str, column: Column) -> InputError:
    return InputError(
        f"column {name!r} may hold times, such as {column.drop_null()[0].as_py()!r}: name it with"
        f" {option('time_col')} (and {option('date_format')} for dates), or pass"
        f" {option('time_col', '')} to take the rows in order"
    )


def _besides_target(source: InputFrame, free: list[str], targeted: bool) -> list[str]:
    numeric = [name for name in free if column_type(source[name]) in ("integers", "numbers")]
    return free if targeted or len(numeric) != 1 else [n for n in free if n not in numeric]


def _distinct_numbers(name: str, column: Column) -> Floats:
    numbers = parse_numbers(decoded(column).unique(), name)[0]
    return numbers[np.isfinite(numbers)]


def _holds_dates(name: str, column: Column) -> bool:
    """Integers such as 2024013123; or years, in the index that pandas writes."""
    if len(numbers := _distinct_numbers(name, column)) < 3 or np.abs(numbers).max() >= 2**53:
        return False
    if is_unnamed(name):
        return are_years(numbers.min(), numbers.max())
    return compact_format(numbers.astype(np.int64)) not in (None, "%G%V")


def _may_hold_times(name: str, column: Column) -> bool:
    if (kind := column_type(column)) == "empty" or len(cells := decoded(column).unique()) < 2:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)  # OrderDate
    amounts = kind == "numbers" and (_distinct_numbers(name, cells) % 1).any()  # "rate per year"
    if kind == "times of day" or (_TIME_WORD.search(normalize_name(words)) and not amounts):
        return True
    if is_binary(cells):
        return False
    if kind == "text":
        cells = cells.drop_null()
        cells = cells.take(np.arange(0, len(cells), max(1, len(cells) // SAMPLE_CELLS)))
        like = pc.match_substring_regex(cells, rf"{_PERIOD}|^\d{{4}}$", ignore_case=True)
        return bool(pc.mean(like).as_py() > 0.5)
    numbers = np.sort(_distinct_numbers(name, cells))
    if len(numbers) < 3:
        return False
    steps = np.diff(numbers)
    regular = np.isclose(steps, np.median(steps), rtol=0.1).mean() > 0.5
    ranges: list[tuple[float, float]] = [YEARS, (100 * YEARS[0], 100 * YEARS[1])]
    ranges += [SERIAL_DAYS] * bool(np.median(steps) <= 31)
    ranges += [(scale * _UNIX_SECONDS[0], scale * _UNIX_SECONDS[1]) for scale in (1, 1e3, 1e6, 1e9)]
    return bool(regular and any(low <= numbers[0] and numbers[-1] <= high for low, high in ranges))


def _counts_in_another_order(source: InputFrame, name: str, ids: Sequence[str]) -> bool:
    if column_type(column := source[name]) != "integers":
        return False
    steps = np.diff(np.sort(_distinct_numbers(name, column)))
    if len(steps) < 4 or (steps == steps.min()).mean() < 0.9:
        return False
    series = factorize({n: source[n] for n in ids}, "id")[0] if ids else np.zeros(source.rows)
    rows = pd.DataFrame({"series": series, "count": parse_numbers(column, name)[0]})
    return bool((rows.groupby("series")["count"].diff() < 0).any() and not rows.duplicated().any())

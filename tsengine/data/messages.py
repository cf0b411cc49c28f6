"""How grids, stamps, rows and columns are named to people."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from tsengine.data.time.frequency import (
    DAY,
    HOUR,
    MINUTE,
    MONTH_END,
    MONTHS,
    SECOND,
    WEEK,
    WEEKDAYS,
)

if TYPE_CHECKING:
    from tsengine.data.time.grid import Grid

_SPANS = (
    (WEEK, "W", "week"),
    (DAY, "D", "day"),
    (HOUR, "h", "hour"),
    (MINUTE, "min", "minute"),
    (SECOND, "s", "second"),
    (1000, "ms", "millisecond"),
    (1, "us", "microsecond"),
)
_PERIODS = ((12, "Y", "year"), (3, "Q", "quarter"), (1, "M", "month"))
_ADVERBS = {"day": "daily"} | {
    word: f"{word}ly" for word in ("hour", "week", "month", "quarter", "year")
}


def alias(grid: "Grid") -> str:
    if grid.unit == "integer":
        return str(grid.step)
    count, code, word = _measure(grid)
    if word == "week":
        code += "-" + _weekday(grid)[:3].upper()
    if grid.unit == "month":
        edge = {1: "S", MONTH_END: "E"}.get(grid.day, "")
        code = "B" * grid.weekdays_only + code + edge
        months = grid.step // count
        if grid.phase % months != (months - 1 if edge == "E" else 0):
            code += "-" + MONTHS[grid.phase % 12]
    return code if count == 1 else f"{count}{code}"


def description(grid: "Grid") -> str:
    if grid.unit == "integer":
        return "numbered steps" if grid.step == 1 else f"numbered steps, {grid.step} apart"
    count, _, word = _measure(grid)
    text = _ADVERBS.get(word, f"every {word}") if count == 1 else f"every {count} {word}s"
    if word == "week":
        text += f", on {_weekday(grid)}s"
    if grid.unit == "month":
        day = "weekday" if grid.weekdays_only else "day"
        edges = {1: f"the first {day}", MONTH_END: f"the last {day}"}
        text += ", on " + edges.get(grid.day, f"day {grid.day}")
    return f"{text}, {grid.timezone}" if grid.timezone else text


def format_time(value: object) -> str:
    if isinstance(value, pd.Timestamp) and value.tz is None:
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def format_row(index: object) -> str:
    return f"row {int(str(index)) + 1}"


def format_names(names: Iterable[str], most: int = 12) -> str:
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def _measure(grid: "Grid") -> tuple[int, str, str]:
    """The step as a count of the largest unit that divides it."""
    if grid.unit == "business":
        return grid.step, "B", "business day"
    units = {"month": _PERIODS, "wall": _SPANS}.get(grid.unit, _SPANS[2:])
    size, code, word = next(unit for unit in units if grid.step % unit[0] == 0)
    return grid.step // size, code, word


def _weekday(grid: "Grid") -> str:
    return WEEKDAYS[(grid.phase // DAY + 3) % 7]  # 1970 began on a Thursday

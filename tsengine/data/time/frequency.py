"""Frequencies, parsed from and written as pandas aliases such as W-FRI."""

import re
from typing import Literal, NamedTuple, TypeAlias

from tsengine.errors import InputError, option

Unit: TypeAlias = Literal["integer", "elapsed", "wall", "business", "month", "half-month"]

# Times are counted in microseconds, which reach from year 1 to year 9999.
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY

YEARS = (1700, 2200)  # numbers that may well be years
MONTH_END = 31
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")

_FIXED: dict[str, tuple[Unit, int]] = {
    "": ("integer", 1),
    "us": ("elapsed", 1),
    "ms": ("elapsed", 1000),
    "s": ("elapsed", SECOND),
    "min": ("elapsed", MINUTE),
    "t": ("elapsed", MINUTE),
    "h": ("elapsed", HOUR),
    "d": ("wall", DAY),
    "w": ("wall", WEEK),
    "b": ("business", 1),
}
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12, "A": 12}
_HALF_MONTHS: dict[str, tuple[int | None, int | None]] = {
    "SMS": (1, 15),
    "SME": (15, MONTH_END),
    "SM": (None, None),
}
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


def are_years(*numbers: float) -> bool:
    return all(YEARS[0] <= number <= YEARS[1] for number in numbers)


class Frequency(NamedTuple):
    """A step. What is None is left to the data: `"W"` is weekly, on whichever day they fall."""

    unit: Unit
    step: int
    anchor: int | None = None  # a weekday or a month, from 0
    day: int | None = None
    weekdays_only: bool | None = None
    second_day: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Frequency":
        match = re.fullmatch(r"([1-9]\d{0,8})? *([A-Za-z]*)(?:-([A-Za-z]{3}))?", text.strip())
        if match and (match[1] or match[2]):
            count, alias, anchor = int(match[1] or 1), match[2], (match[3] or "").upper()
            if count == 1 and not anchor and alias in _HALF_MONTHS:
                first, second = _HALF_MONTHS[alias]
                return cls("half-month", 1, day=first, second_day=second)
            days = [name[:3].upper() for name in WEEKDAYS]
            if alias.lower() == "w" and anchor in days:
                return cls("wall", count * WEEK, days.index(anchor))
            if alias != "MS" and alias.lower() in _FIXED and not anchor:
                unit, size = _FIXED[alias.lower()]
                if count * size < 2**62:
                    return cls(unit, count * size)
            period = re.fullmatch(r"(B?)([MQYA])([SE]?)", alias.upper())
            if period and alias != "m" and anchor in ("", *MONTHS):  # "m" may mean minutes
                return cls(
                    "month",
                    count * _MONTHS_IN[period[2]],
                    MONTHS.index(anchor) if anchor else None,
                    {"S": 1, "E": MONTH_END}.get(period[3]),
                    bool(period[1]) if period[1] or period[3] else None,
                )
        raise InputError(
            f"{option('freq')} takes a step such as 15min, h, D, B, W, W-FRI, MS, ME, QS or YS, or"
            f" a whole number for integer time, not {text!r}"
        )

    @property
    def alias(self) -> str:
        if self.unit == "integer":
            return str(self.step)
        if self.unit == "half-month":
            aliases = {days: alias for alias, days in _HALF_MONTHS.items()}
            return aliases.get((self.day, self.second_day), "SM")
        count, code, word = self._count_and_unit()
        if word == "week":
            code += "-" + WEEKDAYS[self.anchor or 0][:3].upper()
        if self.unit == "month":
            edge = {1: "S", MONTH_END: "E"}.get(self.day or 0, "")
            code = "B" * bool(self.weekdays_only) + code + edge
            months = self.step // count
            if (self.anchor or 0) % months != (months - 1 if edge == "E" else 0):
                code += "-" + MONTHS[self.anchor or 0]
        return code if count == 1 else f"{count}{code}"

    @property
    def description(self) -> str:
        if self.unit == "integer":
            return "numbered steps" if self.step == 1 else f"numbered steps, {self.step} apart"
        if self.unit == "half-month":
            second = "the last day" if self.second_day == MONTH_END else f"day {self.second_day}"
            return f"twice a month, on day {self.day} and {second}"
        count, _, word = self._count_and_unit()
        text = _ADVERBS.get(word, f"every {word}") if count == 1 else f"every {count} {word}s"
        if word == "week":
            text += f", on {WEEKDAYS[self.anchor or 0]}s"
        if self.unit == "month":
            day = "weekday" if self.weekdays_only else "day"
            edges = {1: f"the first {day}", MONTH_END: f"the last {day}"}
            text += ", on " + edges.get(self.day or 0, f"day {self.day}")
        return text

    def _count_and_unit(self) -> tuple[int, str, str]:
        """The step as a count of the largest unit that divides it."""
        if self.unit == "business":
            return self.step, "B", "business day"
        units = {"month": _PERIODS, "wall": _SPANS}.get(self.unit, _SPANS[2:])
        size, code, word = next(unit for unit in units if self.step % unit[0] == 0)
        return self.step // size, code, word

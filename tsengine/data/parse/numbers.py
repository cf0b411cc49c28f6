"""Columns of numbers, and numbers as people write them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import messages
from tsengine.data.arrays import Floats
from tsengine.data.frames import Column, decoded, is_text, null_where
from tsengine.errors import InputError, option

ABSENT = ["", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "\\n"]
ABSENT += ["na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "none"]

_CURRENCY = r"\p{Sc}"
_SPACES = r" \x{a0}\x{202f}\x{2009}"
_GROUPING = rf"{_SPACES}'\x{{2019}}"


def to_numbers(
    column: Column,
    name: str,
    where: Callable[[int], str] = messages.format_row,
    decimal: str | None = None,
) -> Floats:
    """float64, with NaN for what is missing. Text and infinity are errors."""
    column = decoded(column)
    if is_text(column):
        column = _parsed(column, name, where, decimal)
    elif not (is_numeric(column) or pa.types.is_null(column.type)):
        raise InputError(f"column {name!r} holds {column.type}, not numbers")
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (infinite := np.isinf(values)).any():
        raise InputError(
            f"{where(int(infinite.argmax()))} has an infinite value in column {name!r}: "
            "correct it, or leave it empty"
        )
    return values


def is_numeric(column: Column) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(column.type) for test in tests)


def written(text: Column) -> Column:
    """The cells without padding, and null where they say that nothing is there."""
    text = pc.utf8_trim_whitespace(text)
    absent = pc.is_in(pc.utf8_lower(text), pa.array(ABSENT, text.type))
    return null_where(text, absent)


def looks_numeric(text: Column) -> Column:
    """Whether each cell is a number with either decimal mark; null where it is absent."""
    text = bare(written(text))
    return pc.or_(fits(text, "."), fits(text, ","))


def decimal_mark(text: Column) -> str | None:
    """The mark that more of the cells need; None if nothing tells, as with 1,234 alone."""
    text = bare(written(text))
    point, comma = (pc.sum(fits(text, mark)).as_py() or 0 for mark in ".,")
    return None if point == comma else "." if point > comma else ","


def refuse_ambiguous(text: Column, name: str, marks: str, where: Callable[[int], str]) -> None:
    """For cells that `decimal_mark` cannot judge: none of them may hold one of `marks`."""
    doubtful = pc.and_(looks_numeric(text), pc.match_substring_regex(text, rf"\d[{marks}]\d"))
    if (row := pc.index(doubtful, True).as_py()) >= 0:
        raise InputError(
            f"{where(row)} has {text[row].as_py()!r} in column {name!r}, where the mark may set off"
            f" decimals or thousands: read the file with {option('decimal', '.')} or"
            f" {option('decimal', ',')}"
        )


def _parsed(cells: Column, name: str, where: Callable[[int], str], decimal: str | None) -> Column:
    if decimal != ",":
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass  # not all plain numbers
    mark = decimal or decimal_mark(cells)
    if mark is None:
        refuse_ambiguous(cells, name, ",", where)
        mark = "."
    text = bare(written(cells))
    if (row := pc.index(fits(text, mark), False).as_py()) >= 0:
        other_mark = looks_numeric(cells[row : row + 1])[0].as_py()
        why = f"has another decimal mark than {mark!r}" if other_mark else "is not a number"
        raise InputError(
            f"{where(row)} has {cells[row].as_py()!r} in column {name!r}, which {why}: "
            "correct it, or leave it empty"
        )
    text = pc.replace_substring_regex(text, f"[{_GROUPING}{_other(mark)}]", "")
    return pc.replace_substring(text, ",", ".").cast(pa.float64())


def bare(text: Column) -> Column:
    """Without currency signs, and with a plain minus in front."""
    for pattern, replacement in (
        (rf"^([-+(]?){_CURRENCY}[{_SPACES}]*|[{_SPACES}]*{_CURRENCY}$", r"\1"),
        (r"^(?:\x{2212}(.*)|\((.*)\)|(.*\d)-)$", r"-\1\2\3"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def fits(text: Column, mark: str) -> Column:
    group = f"[{_GROUPING}{_other(mark)}]"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+{lakhs})"
    number = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?"
    return pc.match_substring_regex(text, rf"^[-+]?({number}|inf|infinity)$", ignore_case=True)


def _other(mark: str) -> str:
    return "," if mark == "." else "."

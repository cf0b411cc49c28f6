"""Numbers, also as text with a decimal comma, thousands separators or a currency sign."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from tsengine.data.arrays import Floats
from tsengine.data.frames import Column, converting, decoded, is_numeric, is_text, null_where
from tsengine.data.parse.faults import Fault, faults_where, take_faults
from tsengine.data.parse.missing import nullify_missing
from tsengine.errors import InputError, option

INFER = "infer"  # as a decimal mark: the one that more of a column's cells need

_CURRENCY = r"\p{Sc}"
_SPACES = r" \x{a0}\x{202f}\x{2009}"
_THOUSANDS = rf"{_SPACES}'\x{{2019}}"


def parse_numbers(
    column: Column, name: str, decimal: str | None = INFER, categories: bool = False
) -> tuple[Floats, list[Fault]]:
    """float64, with NaN for what is missing. Text and infinity are faults.

    A `decimal` of None is unknown: a point is then a decimal point, and a comma is ambiguous.
    With `categories`, a fault says how to read the column as such.
    """
    column, faults = decoded(column), list[Fault]()
    if is_text(column):
        with converting(name):
            column, faults = _parse_text(column, name, decimal, categories)
    elif not (is_numeric(column) or pa.types.is_null(column.type)):
        raise InputError(f"column {name!r} holds {column.type}, not numbers")
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    infinite = f"has an infinite value in column {name!r}: correct it, or leave it empty"
    return values, faults + faults_where(np.isinf(values), lambda _: infinite)


def are_plain(text: Column) -> bool:
    """Whether every cell is null or a finite number as Arrow reads it. Most columns of numbers
    are, and need none of the patterns here, which take a millisecond to compile."""
    try:
        return bool(pc.all(pc.is_finite(text.cast(pa.float64()))).as_py())
    except pa.ArrowInvalid:
        return False


def looks_numeric(text: Column) -> Column:
    """Whether each cell is a number with either decimal mark; null where it is missing."""
    if are_plain(text):
        return pc.true_unless_null(text)
    return _is_number(_normalize(text), ".,")


def decimal_mark(text: Column) -> str | None:
    """The mark that more of the cells need; None if nothing tells, as with 1,234 alone."""
    if are_plain(text):
        return None if pc.all(_is_number(text, ",")).as_py() else "."
    return _likelier_mark(_normalize(text), 1)


def ambiguous_numbers(text: Column, name: str, marks: str) -> list[Fault]:
    """The numbers that hold one of `marks`, in a column whose decimal mark is unknown."""
    found = pc.and_(looks_numeric(text), pc.match_substring_regex(text, rf"\d[{marks}]\d"))
    return faults_where(
        found.fill_null(False),
        lambda row: (
            f"has {text[row].as_py()!r} in column {name!r}, where the mark may separate decimals "
            f"or thousands: read the file with {option('decimal', '.')} or {option('decimal', ',')}"
        ),
    )


def _parse_text(
    column: Column, name: str, decimal: str | None, categories: bool
) -> tuple[Column, list[Fault]]:
    if decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):  # not all are plain numbers
            return column.cast(pa.float64()), []
    encoded = pa.chunked_array(column.fill_null("").dictionary_encode()).combine_chunks()
    cells, codes = encoded.dictionary, encoded.indices.to_numpy()
    text = _normalize(cells)
    if decimal == INFER:
        decimal = _likelier_mark(text, np.bincount(codes, minlength=len(cells)))
    mark = decimal or "."
    bad = pc.invert(_is_number(text, mark).fill_null(True))

    def describe(cell: int) -> str:
        other_mark = looks_numeric(cells[cell : cell + 1])[0].as_py()
        why = f"has another decimal mark than {mark!r}" if other_mark else "is not a number"
        advice = f"correct it, or pass {option('na_values', cells[cell].as_py())} if it is missing"
        if other_mark:
            advice = f"correct it, or check {option('decimal')}"
        elif categories:
            advice += f", or fit with {option('categorical', name)}"
        return f"has {cells[cell].as_py()!r} in column {name!r}, which {why}: {advice}"

    faults = ([] if decimal else ambiguous_numbers(cells, name, ",")) + faults_where(bad, describe)
    text = pc.replace_substring_regex(null_where(text, bad), _thousands_separator(mark), "")
    numbers = pc.replace_substring(text, ",", ".").cast(pa.float64())
    return numbers.take(codes), take_faults(faults, codes)


def _likelier_mark(text: Column, counts: ArrayLike) -> str | None:
    fits = (np.asarray(_is_number(text, mark).fill_null(False)) for mark in ".,")
    point, comma = (np.sum(found * counts) for found in fits)
    return None if point == comma else "." if point > comma else ","


def _normalize(text: Column) -> Column:
    """Without missing values and currency signs, and with a plain minus in front."""
    text = nullify_missing(text)
    if not pc.any(pc.match_substring_regex(text, r"[^ -~]|[$(]|-$")).as_py():
        return text  # as nearly always
    for pattern, replacement in (
        (rf"^([-+(]?){_CURRENCY}[{_SPACES}]*|[{_SPACES}]*{_CURRENCY}$", r"\1"),
        (r"^(?:\x{2212}(.*)|\((.*)\)|(.*\d)-)$", r"-\1\2\3"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _is_number(text: Column, marks: str) -> Column:
    """With one of these decimal marks."""
    numbers = "|".join(map(_unsigned_number, marks))
    return pc.match_substring_regex(text, rf"^[-+]?({numbers}|(?i:inf|infinity))$")


def _unsigned_number(mark: str) -> str:
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    integer = rf"(\d+|[1-9]\d{{0,2}}({_thousands_separator(mark)}\d{{3}})+{lakhs})"
    return rf"({integer}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"


def _thousands_separator(mark: str) -> str:
    return f"[{_THOUSANDS}{',' if mark == '.' else '.'}]"

"""Marks that stand for a missing value: the usual ones, and those that `na_values` adds."""

import contextlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.frames import Column, decoded, is_text, null_where

NA_VALUES = ["", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "\\n"]
NA_VALUES += ["na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "none"]
# As statistical offices write them: Eurostat, the World Bank and the UN, the ONS, the BEA.
NA_VALUES += [":", "..", "...", "\N{HORIZONTAL ELLIPSIS}", "[x]", "[z]", "[c]", "(na)"]


def nullify_missing(text: Column) -> Column:
    """The cells without padding, and null for the `NA_VALUES`."""
    text = pc.utf8_trim_whitespace(text)
    return null_where(text, pc.is_in(pc.utf8_lower(text), pa.array(NA_VALUES, text.type)))


def without_marks(column: Column, na_values: Sequence[str]) -> Column:
    """With null for these marks. The mark -999 is also the number, and the text -999.0."""
    if not na_values:
        return column
    if is_text(column := decoded(column)):
        marks = _without_zeros(pa.array(na_values, column.type))
        return null_where(column, pc.is_in(_without_zeros(column), marks))
    if not pa.types.is_floating(kind := column.type):
        if not pa.types.is_integer(kind) and not pa.types.is_decimal(kind):
            return column
        kind = pa.float64()
    numbers = []
    for mark in na_values:
        with contextlib.suppress(ValueError):  # a word
            numbers.append(float(mark))
    found = pc.is_in(column.cast(kind, safe=False), pa.array(numbers, pa.float64()).cast(kind))
    return null_where(column, found)


def _without_zeros(text: Column) -> Column:
    text = pc.utf8_trim_whitespace(text)
    return pc.replace_substring_regex(text, r"^(-?\d+)(\.0+|,00?)$", r"\1")

"""Marks that stand for a missing value: the usual ones, and those that `na_values` adds."""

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
    """With null for these marks. The mark -99.9 is also the number, and the text -99.90."""
    if not na_values:
        return column
    marks = pc.utf8_trim_whitespace(pa.array(na_values, pa.string()))
    numbers = _plain_numbers(marks).drop_null()
    if is_text(column := decoded(column)):
        text = pc.utf8_trim_whitespace(column)
        found = pc.is_in(text, marks.cast(text.type))
        if len(numbers):
            found = pc.or_(found, pc.is_in(_plain_numbers(text), numbers))
        return null_where(column, found)
    if not pa.types.is_floating(kind := column.type):
        if not pa.types.is_integer(kind) and not pa.types.is_decimal(kind):
            return column
        kind = pa.float64()
    return null_where(column, pc.is_in(column.cast(kind, safe=False), numbers.cast(kind)))


def _plain_numbers(text: Column) -> Column:
    """Null for other text. A comma before three digits may separate thousands, so it stays."""
    text = pc.replace_substring_regex(text, r"^(-?\d+),(\d\d?)$", r"\1.\2")
    plain = pc.match_substring_regex(text, r"^-?(\d+\.?\d*(e[-+]?\d+)?|inf)$", ignore_case=True)
    return null_where(text, pc.invert(plain)).cast(pa.float64())

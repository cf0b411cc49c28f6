"""What a column or a cell holds, whatever type it is stored as."""

from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data.frames import Column, decoded, is_binary, is_numeric, is_text
from tsengine.data.parse.date_strings import are_dates
from tsengine.data.parse.missing import nullify_missing
from tsengine.data.parse.numbers import are_plain, looks_numeric

ColumnType: TypeAlias = Literal["dates", "times of day", "integers", "numbers", "text", "empty"]

SAMPLE_CELLS = 1000  # from which a column's type is inferred
SAMPLE_COLUMNS = 40  # from which a file's separator, header and decimal mark are inferred


def column_type(column: Column) -> ColumnType:
    """What a column holds, going by most of a sample."""
    if len(column) > SAMPLE_CELLS:
        column = column.drop_null()
        column = column.take(np.arange(0, len(column), max(1, len(column) // SAMPLE_CELLS)))
    cells = decoded(column)
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return "dates"
    if pa.types.is_time(cells.type):
        return "times of day"
    if is_binary(cells):
        return "text"
    if is_numeric(cells):
        return "integers" if pa.types.is_integer(cells.type) else "numbers"
    if not is_text(cells):
        return "empty"
    if not (plain := are_plain(cells)):
        if not len(cells := nullify_missing(cells).drop_null()):
            return "empty"
        plain = are_plain(cells)
    if plain:
        digits = pc.utf8_is_decimal(pc.utf8_ltrim(cells, "-"))
        return "integers" if pc.all(digits).as_py() else "numbers"
    if pc.all(pc.match_substring_regex(cells, r"^\d\d?:\d\d(:\d\d)?( ?[AaPp][Mm])?$")).as_py():
        return "times of day"
    if pc.mean(looks_numeric(cells)).as_py() > 0.5:
        return "numbers"
    few = cells.take(np.arange(0, len(cells), max(1, len(cells) // 20)))
    return "dates" if are_dates(few.to_pylist()).mean() > 0.5 else "text"


def holds_quantities(text: Column) -> bool:
    """Whether a column of text is mostly numbers. Codes such as 007 are not."""
    if column_type(text) not in ("integers", "numbers"):
        return False
    return not pc.any(pc.match_substring_regex(text, r"^(0\d+|\d{16,})$")).as_py()


def cell_types(cells: Column) -> NDArray[np.str_]:
    """For each cell of text: "empty", "numbers", "dates" or "text"."""
    numeric = looks_numeric(cells)
    kinds = np.where(numeric.fill_null(False), "numbers", "text")
    kinds[np.asarray(numeric.is_null())] = "empty"
    rest = np.flatnonzero(kinds == "text")
    kinds[rest[are_dates(cells.take(rest).to_pylist())]] = "dates"
    return kinds

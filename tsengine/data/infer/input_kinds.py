"""Which inputs are categories, and in which an empty cell means zero."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.frames import Column, converting, decoded, is_text
from tsengine.data.infer.absent_rows import is_sparse
from tsengine.data.parse.inputs import (
    BOOLEANS,
    booleans_as_digits,
    category_codes,
    may_hold_booleans,
)
from tsengine.data.parse.missing import nullify_missing, without_marks
from tsengine.data.parse.numbers import looks_numeric, parse_numbers
from tsengine.data.table_options import Table
from tsengine.errors import InputError, option

_AMOUNT = r"^[-+]?\d+([.,]\d+)*\D+$|^\D+\d+[.,]\d+$"  # such as 10%, 2.5 kg or EUR 4.99


def resolve_inputs(columns: Mapping[str, Column], table: Table) -> Table:
    """For a fit. The order of the rows has no say."""
    columns = {name: without_marks(columns[name], table.marks) for name in table.input_cols}
    found = [name for name in table.input_cols if holds_categories(columns[name], name)]
    categorical = list(dict.fromkeys([*table.categorical, *found]))
    table = dataclasses.replace(table, categorical=categorical)
    if table.zero_if_empty is not None:
        return table
    zeros = [name for name in table.input_cols if _is_zero_if_empty(columns[name], name, table)]
    return dataclasses.replace(table, zero_if_empty=zeros)


def holds_categories(column: Column, name: str) -> bool:
    """Whether it is text without a number, and not only booleans or only amounts with a unit."""
    if not is_text(column := decoded(column)):
        return False
    with converting(name):
        if pc.any(looks_numeric(column[:100])).as_py():  # which saves a pass
            return False
        cells = nullify_missing(column.unique()).drop_null()
        words = pc.is_in(pc.utf8_lower(cells), pa.array(list(BOOLEANS), cells.type))
        amounts = pc.match_substring_regex(cells, _AMOUNT)
        return not (pc.any(looks_numeric(cells)).as_py() or np.all(words) or np.all(amounts))


def _is_zero_if_empty(column: Column, name: str, table: Table) -> bool:
    """As in a column that marks events, such as promotions, and not one of measurements."""
    if name in table.categorical:
        values = category_codes(column, name)
    else:
        if may_hold_booleans(column):
            column = booleans_as_digits(column, name, np.zeros(len(column), np.int8))
        values = parse_numbers(column, name)[0]
    if not (empty := np.isnan(values)).any():  # but the rows that `gaps="zero"` adds will be
        zeros = np.count_nonzero(values == 0) if table.gaps == "zero" else 0
        return bool(zeros and (2 * zeros >= len(values) or np.isin(values, (0, 1)).all()))
    if not len(given := values[~empty]):
        return False
    often_empty = 2 * len(given) <= len(values) or is_sparse(len(given), len(values))
    if name in table.categorical:
        return bool(often_empty or not np.ptp(given))
    if (given == 1).all():
        return True
    if often_empty and given.all():
        raise InputError(
            f"column {name!r} is empty in {1 - len(given) / len(values):.0%} of the rows, and is "
            f"never 0: pass {option('zero_if_empty', name)} if an empty cell means 0, or "
            f"{option('zero_if_empty', '')} if the last value still holds"
        )
    return False

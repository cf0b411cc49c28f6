"""Files that write their numbers or dates differently. Each is read as `read` would read it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import Table
from tsengine.data.frames import Column
from tsengine.data.infer.column_types import SAMPLE_CELLS
from tsengine.data.infer.decimal_marks import DecimalMarks
from tsengine.data.parse.date_strings import ISO, parse_dates
from tsengine.data.parse.missing import without_marks
from tsengine.data.parse.numbers import decimal_mark, looks_numeric
from tsengine.errors import InputError, prefixed
from tsengine.jobs.context import JobContext
from tsengine.jobs.input import ingest
from tsengine.jobs.input.dataset import ParquetDataset, RowRange
from tsengine.jobs.input.date_orders import FileDates, date_formats
from tsengine.jobs.input.file_options import FileOptions, separator_of

_BATCH_ROWS = 1 << 16


def harmonized(
    dataset: ParquetDataset, table: Table, marks: DecimalMarks, name: str, context: JobContext
) -> tuple[ParquetDataset, str | None, str | None]:
    """The rows with one decimal mark and one date format, and these two where they are known.

    `marks.inferred` is the mark of a file that shows none; if there is one, it is the result's too.
    """
    text = [field.name for field in dataset.schema if field.type == pa.string()]
    numbers = [n for n in text if n in table.value_cols and n not in table.categorical]
    numbers = [] if marks.given else numbers
    times = [] if table.date_format else [n for n in table.time_cols[:1] if n in text]
    if not numbers and not times:
        return dataset, marks.given, table.date_format
    files = [dataset.file_range(number, _BATCH_ROWS) for number in range(len(dataset.files))]
    with context.workers() as pool:
        own_marks = list(pool.map(partial(_decimal_mark, numbers, marks), files))
        dates = list(pool.map(partial(FileDates.of, times), files))
    own_formats = date_formats(dates)
    found_marks, formats = ({*filter(None, own)} for own in (own_marks, own_formats))
    mark = marks.given or marks.inferred or max(found_marks, default=None)  # a point before a comma
    if found_marks <= {mark} and len(formats) <= 1:
        return dataset, mark, table.date_format or min(formats - {ISO}, default=None)
    changes = [
        partial(
            _converted,
            numbers if own not in (mark, None) else [],
            times * (form not in (ISO, None)),
            form,
        )
        for own, form in zip(own_marks, own_formats, strict=True)
    ]
    return ingest.rewritten(dataset, changes, name, context), mark, table.date_format


def _decimal_mark(names: Sequence[str], marks: DecimalMarks, rows: RowRange) -> str | None:
    """None if no number has a point or a comma. It is an error if they could mean either."""
    unclear: dict[str, Column] = {}
    for batch in rows.batches(names) if names else ():
        for name in names:
            cells = without_marks(batch[name], marks.na_values)
            cells = cells.filter(pc.match_substring_regex(cells, r"[.,]\d"))
            if mark := decimal_mark(cells[:SAMPLE_CELLS]) or decimal_mark(cells):
                return mark
            if len(cells := cells.filter(looks_numeric(cells))):
                unclear.setdefault(name, cells)
    if not unclear:
        return None
    [(file, _, _)] = rows.slices
    first = FileOptions().first_rows([file])
    own = DecimalMarks.of(first, None, separator_of(first), marks.na_values)
    own = replace(own, inferred=own.inferred or marks.inferred)
    with prefixed(file.name):
        found = [own.resolve(cells, name, lambda _: "a row") for name, cells in unclear.items()]
    return found[0] or "."


def _converted(
    numbers: Sequence[str], times: Sequence[str], date_format: str | None, rows: pa.Table
) -> pa.Table:
    """With the other decimal mark in the `numbers`, and ISO dates in the `times`."""
    columns = {name: _with_other_mark(rows[name]) for name in numbers}
    columns |= {name: _as_iso(rows[name], date_format) for name in times}
    return pa.table({name: columns.get(name, rows[name]) for name in rows.column_names})


def _with_other_mark(cells: Column) -> Column:
    swapped = cells
    for old, new in (".", "\0"), (",", "."), ("\0", ","):
        swapped = pc.replace_substring(swapped, old, new)
    return pc.if_else(looks_numeric(cells).fill_null(False), swapped, cells)


def _as_iso(cells: Column, date_format: str | None) -> Column:
    """A cell that is no date stays, and makes its series invalid."""
    encoded = cells.combine_chunks().dictionary_encode()
    if not len(texts := pd.Index(encoded.dictionary.to_pandas())):
        return cells
    dates = parse_dates(texts, date_format)[0]
    if dates.tz is not None:
        raise InputError("the files have UTC offsets, and different date formats: write them alike")
    iso = np.where(dates.isna(), texts, np.datetime_as_string(dates.to_numpy(), "auto"))
    return pa.array(iso, pa.string()).take(encoded.indices)

"""Times in several columns: a date and a time of day, or year, month, day, hour and minute."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.frames import Column
from tsengine.data.parse.faults import Fault, faults_where
from tsengine.data.parse.numbers import parse_numbers
from tsengine.errors import InputError, option

PARTS = ("year", "month", "day", "hour", "minute")


def join_date_parts(cells: pa.Table) -> tuple[Column, list[Fault]]:
    """One column, of text or timestamps."""
    texts = [pc.utf8_trim_whitespace(column.cast(pa.string())) for column in cells.columns]
    if len(texts) > len(PARTS):
        raise InputError(f"{option('time_col')} takes at most the columns of {', '.join(PARTS)}")
    if len(texts) == 2 and _is_date_and_clock(*texts):
        dates = pc.replace_substring_regex(texts[0], r" 00:00:00(\.0+)?$", "")
        no_clock = pc.invert(pc.match_substring(texts[1], ":"))
        faults = faults_where(no_clock, lambda row: f"has '{texts[1][row]}', not a time of day")
        return pc.binary_join_element_wise(dates, texts[1], " ").combine_chunks(), faults
    numbers, faults = np.repeat([[0.0], [1], [1], [0], [0]], len(cells), axis=1), list[Fault]()
    for part, (name, text) in enumerate(zip(cells.column_names, texts, strict=True)):
        kind = name.strip().casefold()
        if kind == "week":
            weeks = pc.binary_join_element_wise(texts[0], pc.utf8_lpad(text, 2, "0"), "-W")
            return weeks.combine_chunks(), []
        text = pc.utf8_ltrim(text, "Qq") if kind == "quarter" else text
        values, unparsed = parse_numbers(_month_numbers(text) if part == 1 else text, name)
        numbers[part], faults = 3 * values - 2 if kind == "quarter" else values, faults + unparsed

    valid = ((numbers == np.floor(numbers)) & (abs(numbers) < 10**4)).all(axis=0)
    year, month, day, hour, minute = np.where(valid, numbers, 1).astype(np.int64)
    months = (12 * (year - 1970) + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    valid &= (year >= 1000) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    faults += faults_where(
        ~valid,
        lambda row: (
            f"has no date in {cells.slice(row, 1).to_pylist()[0]}: "
            f"{option('time_col')} takes the columns of {', '.join(PARTS)}, in that order"
        ),
    )
    return pa.array(days.astype("M8[us]") + (60 * hour + minute).astype("m8[m]")), faults


def _is_date_and_clock(first: Column, second: Column) -> bool:
    """A cell that is neither a year nor a time of day has no say, so it spoils no other."""
    years = pc.match_substring_regex(first, r"^\d{1,4}(\.0)?$")
    return bool(np.count_nonzero(pc.match_substring(second, ":")) > np.count_nonzero(years))


def _month_numbers(text: Column) -> Column:
    names = pa.array([datetime.date(2000, month, 1).strftime("%b") for month in range(1, 13)])
    found = pc.index_in(pc.utf8_capitalize(pc.utf8_slice_codeunits(text, 0, 3)), names)
    return pc.coalesce(pc.add(found, 1).cast(pa.string()), text)

"""Distinct cells of any type as timestamps or integer times."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Bools, Indices
from tsengine.data.frames import Column, is_numeric, is_text, null_where
from tsengine.data.parse.date_strings import local_if_more_regular, local_times, parse_dates
from tsengine.data.parse.faults import Fault, faults_where
from tsengine.data.parse.numbers import parse_numbers
from tsengine.data.table_options import EPOCH_FORMATS, INTEGER
from tsengine.data.time.frequency import are_years
from tsengine.data.time.grid import FIRST_DATE, LAST_DATE, Stamps
from tsengine.errors import InputError, option

SERIAL_DAYS = (25_569, 62_093)  # 1970 to 2069, as spreadsheets count


class TimeFormat(NamedTuple):
    """How times are written. What is None is inferred from the cells."""

    pattern: str | None = None  # a `date_format`, ISO or INTEGER
    zoned: bool | None = None  # whether text has a UTC offset
    daily: bool | None = None  # whether steps are a day or longer
    local: bool | None = None  # whether offsets are dropped, as the local clock is what counts


def parse_timestamps(cells: Column, form: TimeFormat) -> tuple[Stamps, TimeFormat, list[Fault]]:
    """Dates or integers, with a placeholder where there is a fault; and the format found."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(cells.type):
        exact = pd.DatetimeIndex(cells.to_pandas())
        stamps, too_fine = exact.as_unit("us"), exact.unit == "ns" and exact.nanosecond > 0
        faults = faults_where(too_fine, lambda n: f"has {exact[n]}: round it to microseconds")
    elif form.pattern in EPOCH_FORMATS:
        stamps, faults = _from_epoch(cells, form.pattern)
    else:
        if is_text(cells):
            cells = pc.utf8_trim_whitespace(cells)
        elif not is_numeric(cells):
            raise InputError(f"the times are {cells.type}, not dates or integers")
        integers, valid = _integers(cells)
        if form.pattern is None and (valid.mean() > 0.5 or not is_text(cells)):
            form = form._replace(pattern=compact_format(integers[valid]) or INTEGER)
        if form.pattern == INTEGER:
            faults = faults_where(~valid, lambda n: _not_an_integer(cells[n].as_py()))
            return pd.Index(integers), form, faults
        texts = cells.cast(pa.string())
        if not is_text(cells):  # a large float would be written with an exponent
            texts = pc.if_else(valid, pa.array(integers).cast(pa.string()), texts)
        texts = pd.Index(pc.replace_substring_regex(texts, r"^(\d{6,})\.0$", r"\1").to_pandas())
        stamps, pattern, faults = parse_dates(texts, form.pattern, form.zoned)
        form = form._replace(pattern=pattern, zoned=stamps.tz is not None)
        if form.zoned and form.local:
            stamps = local_times(texts, pattern)
        elif form.local is None and str(stamps.tz) == "UTC" and not faults:
            stamps = local_if_more_regular(texts, pattern, stamps)
    moments = stamps.to_numpy("M8[us]")
    extreme = (moments < FIRST_DATE) | (moments > LAST_DATE)
    problem = "at the very end of the calendar: correct or drop it"
    faults += faults_where(extreme, lambda n: f"has the time {moments[n]}, {problem}")
    return stamps, form, faults


def compact_format(numbers: Indices) -> str | None:
    """The format of numbers such as 20240131, which as a count would jump at each month's end."""
    for form, digits in (("%Y%m", 6), ("%Y%m%d", 8), ("%Y%m%d%H", 10), ("%Y%m%d%H%M", 12)):
        years = numbers // 10 ** (digits - 4)
        if not len(years) or not are_years(years.min(), years.max()):
            continue
        if not pd.to_datetime(numbers.astype(str), format=form, errors="coerce").hasnans:
            return form
        weeks = numbers % 100
        if digits == 6 and np.ptp(years) and weeks.min() >= 1 and weeks.max() <= 53:
            return "%G%V"
    return None


def _from_epoch(cells: Column, date_format: str) -> tuple[pd.DatetimeIndex, list[Fault]]:
    """Dates, to the second, from a count since an origin."""
    unit, at_1970 = EPOCH_FORMATS[date_format]
    numbers, faults = parse_numbers(cells, "time")
    seconds = np.round((numbers - at_1970) * unit)
    possible = (seconds >= -62_135_596_800) & (seconds < 253_402_300_800)  # years 1 to 9999
    faults += faults_where(~possible, lambda n: f"has {numbers[n]}, not a valid {date_format} date")
    return pd.DatetimeIndex(np.where(possible, seconds, 0).astype("M8[s]")).as_unit("us"), faults


def _integers(cells: Column) -> tuple[Indices, Bools]:
    """The values, with zero where there is no integer; and where there is one."""
    if pa.types.is_signed_integer(cells.type):
        return np.asarray(cells, np.int64), np.ones(len(cells), bool)
    if is_text(cells):
        valid = np.asarray(pc.match_substring_regex(cells, r"^-?\d{1,18}(\.0)?$"))
        cells = pc.replace_substring(cells, ".0", "")
    else:
        values = cells.cast(pa.float64(), safe=False).to_numpy()
        valid = (values == np.floor(values)) & (np.abs(values) < 2**63)
    return null_where(cells, pa.array(~valid)).cast(pa.int64()).fill_null(0).to_numpy(), valid


def _not_an_integer(cell: object) -> str:
    if isinstance(cell, str):
        return f"has the time {cell!r}, which is not an integer like the others: correct or drop it"
    return (
        f"has the time {cell}, which is neither a date nor an integer: choose another "
        f"{option('time_col')}, or pass {option('time_col', '')} to take the rows in order"
    )

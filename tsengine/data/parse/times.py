"""From a table's time columns to stamps."""

import dataclasses
import datetime
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import messages
from tsengine.data.arrays import Floats, Indices
from tsengine.data.frames import Column, InputFrame, is_text
from tsengine.data.parse.dates import parse_dates
from tsengine.data.parse.ids import identify
from tsengine.data.parse.numbers import is_numeric, to_numbers
from tsengine.data.parse.timezones import localize
from tsengine.data.table import COUNTED, Table
from tsengine.data.time.grid import FIRST_DATE, LAST_DATE, Stamps
from tsengine.errors import InputError, option

PARTS = ("year", "month", "day", "hour", "minute")
YEARS = (1700, 2200)
SERIAL_DAYS = (25_569, 62_093)  # 1970 to 2069, as spreadsheets count


@dataclasses.dataclass(frozen=True)
class Times:
    """Row r has the time `stamps[codes[r]]`. The stamps are distinct and sorted."""

    codes: Indices
    stamps: Stamps
    date_format: str | None = None
    arrow_type: Any = None  # the column's, if results can have it too

    def first_row(self, stamp: int) -> int:
        return int((self.codes == stamp).argmax())


def read_times(source: InputFrame, table: Table, series: Indices) -> Times:
    names = table.time_cols
    if not names:
        order = np.asarray(pd.Series(series).groupby(series).cumcount(), np.int64)
        return Times(order, pd.Index(np.arange(order.max() + 1)))
    codes, keys = identify({name: source[name] for name in names}, "time")

    def where(code: int) -> str:
        return messages.format_row((codes == code).argmax())

    distinct = keys[0].combine_chunks() if len(names) == 1 else _joined(keys, where)
    stamps, date_format = to_stamps(distinct, table.date_format, where)
    _refuse_serial_days(stamps, names[0])
    _refuse_end_of_time(stamps, where)
    if table.timezone is not None:
        if not isinstance(stamps, pd.DatetimeIndex):
            raise InputError(f"{option('timezone')} applies to dates, and the times are numbers")
        codes, stamps = localize(codes, stamps, table.timezone, series)
    if not (stamps.is_monotonic_increasing and stamps.is_unique):
        ordered = stamps.unique().sort_values()
        codes, stamps = ordered.get_indexer(stamps)[codes], ordered
    arrow_type = _result_type(source[names[0]], stamps) if len(names) == 1 else None
    return Times(codes, _portable(stamps), date_format, arrow_type)


def _result_type(column: Column, stamps: Stamps) -> Any:
    if not isinstance(stamps, pd.DatetimeIndex):
        return column.type if is_numeric(column) else None
    if pa.types.is_timestamp(column.type):
        return pa.timestamp(column.type.unit, pa.array(stamps[:1]).type.tz)
    return column.type if pa.types.is_date(column.type) and stamps.tz is None else None


def _refuse_serial_days(stamps: Stamps, name: str) -> None:
    if isinstance(stamps, pd.DatetimeIndex) or not re.search("date|datum", name, re.IGNORECASE):
        return
    if SERIAL_DAYS[0] <= stamps.min() <= stamps.max() <= SERIAL_DAYS[1]:
        raise InputError(
            f"column {name!r} holds numbers such as {stamps[0]}, which is how spreadsheets store"
            f" dates: pass {option('date_format', 'excel')}, or rename the column if they only"
            " count steps"
        )


def _refuse_end_of_time(stamps: Stamps, where: Callable[[int], str]) -> None:
    if isinstance(stamps, pd.DatetimeIndex):
        moments = stamps.to_numpy("M8[us]")
        if (beyond := (moments < FIRST_DATE) | (moments > LAST_DATE)).any():
            bad = int(beyond.argmax())
            raise InputError(
                f"{where(bad)} has the time {moments[bad].astype('M8[s]')}, at the very end of the "
                "calendar: correct or drop it"
            )


def to_stamps(
    distinct: Column, date_format: str | None, where: Callable[[int], str]
) -> tuple[Stamps, str | None]:
    """Dates or whole numbers for distinct cells, and the format of dates that were text."""
    if pa.types.is_date(distinct.type):
        distinct = distinct.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(distinct.type):
        stamps = pd.DatetimeIndex(distinct.to_pandas())
        if stamps.unit == "ns" and stamps.nanosecond.to_numpy().any():
            fine = int(stamps.nanosecond.to_numpy().argmax())
            raise InputError(f"{where(fine)} has the time {stamps[fine]}: round it to microseconds")
        return stamps.as_unit("us"), date_format
    if date_format in COUNTED:
        return _counted(to_numbers(distinct, "time", where), date_format, where), date_format
    if is_text(distinct):
        distinct = pc.utf8_trim_whitespace(distinct)
        whole = np.asarray(pc.match_substring_regex(distinct, r"^-?\d{1,18}(\.0)?$"))
        if date_format or whole.mean() <= 0.5:
            return parse_dates(pd.Index(distinct.to_pandas()), date_format, where)
        if not whole.all():
            bad = int(whole.argmin())
            raise InputError(
                f"{where(bad)} has the time {distinct[bad].as_py()!r}, which is not a whole "
                "number like the others: correct or drop it"
            )
        distinct = pc.replace_substring(distinct, ".0", "").cast(pa.int64())
    if not is_numeric(distinct):
        raise InputError(f"the times are {distinct.type}, not dates or whole numbers")
    numbers = _whole(distinct, where)
    date_format = date_format or compact_format(numbers)
    if date_format:
        return parse_dates(pd.Index(numbers).astype(str), date_format, where)
    return pd.Index(numbers), None


def _counted(numbers: Floats, date_format: str, where: Callable[[int], str]) -> Stamps:
    """Dates, to the second, from a count since an origin."""
    unit, at_1970 = COUNTED[date_format]
    seconds = np.round((numbers - at_1970) * unit)
    possible = (seconds >= -62_135_596_800) & (seconds < 253_402_300_800)  # years 1 to 9999
    if not possible.all():
        bad = int(possible.argmin())
        raise InputError(
            f"{where(bad)} has the time {numbers[bad]}, "
            f"which is no date in {option('date_format', date_format)}"
        )
    return pd.DatetimeIndex(seconds.astype("M8[s]")).as_unit("us")


def _whole(distinct: Column, where: Callable[[int], str]) -> Indices:
    try:
        numbers: Indices = distinct.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        values = distinct.cast(pa.float64(), safe=False).to_numpy()
        bad = int(((values != np.floor(values)) | (np.abs(values) >= 2**63)).argmax())
        raise InputError(
            f"{where(bad)} has the time {values[bad]}, which is neither a date nor a whole number:"
            f" choose another {option('time_col')}, or pass {option('time_col', '')} to take the"
            " rows in order"
        ) from None
    return numbers


def compact_format(numbers: Indices) -> str | None:
    """The format of numbers such as 20240131, which as a count would jump at each month's end."""
    for form, digits in (("%Y%m", 6), ("%Y%m%d", 8), ("%Y%m%d%H", 10), ("%Y%m%d%H%M", 12)):
        years = numbers // 10 ** (digits - 4)
        if years.min() < YEARS[0] or years.max() > YEARS[1]:
            continue
        if not pd.to_datetime(numbers.astype(str), format=form, errors="coerce").hasnans:
            return form
        weeks = numbers % 100
        if digits == 6 and np.ptp(years) and weeks.min() >= 1 and weeks.max() <= 53:
            return "%G%V"
    return None


def _joined(keys: pa.Table, where: Callable[[int], str]) -> Column:
    """One column from a date and a time of day, or from year, month, day, hour and minute."""
    texts = [pc.utf8_trim_whitespace(column.cast(pa.string())) for column in keys.columns]
    if len(texts) == 2 and pc.all(pc.match_substring(texts[1], ":")).as_py():
        dates = pc.replace_substring_regex(texts[0], r" 00:00:00(\.0+)?$", "")
        return pc.binary_join_element_wise(dates, texts[1], " ").combine_chunks()
    if len(texts) > len(PARTS):
        raise InputError(f"{option('time_col')} takes at most the columns of {', '.join(PARTS)}")
    numbers = {"day": np.ones(len(keys))}
    for part, name, text in zip(PARTS, keys.column_names, texts, strict=False):
        if part == "month":
            text = _month_numbers(text)
        if name.strip().casefold() == "quarter":
            quarters = pc.utf8_ltrim(text, "Qq")
            numbers[part] = 3 * to_numbers(quarters, name, where) - 2
        elif name.strip().casefold() == "week":
            weeks = pc.binary_join_element_wise(texts[0], pc.utf8_lpad(text, 2, "0"), "-W")
            return weeks.combine_chunks()
        else:
            numbers[part] = to_numbers(text, name, where)
    stamps = pd.to_datetime(pd.DataFrame(numbers), errors="coerce")
    wrong = stamps.isna().to_numpy() | (np.stack(list(numbers.values())) % 1 != 0).any(axis=0)
    if wrong.any():
        bad = int(wrong.argmax())
        raise InputError(
            f"{where(bad)} has no date in {keys.slice(bad, 1).to_pylist()[0]}: "
            f"{option('time_col')} takes the columns of {', '.join(PARTS)}, in that order"
        )
    return pa.array(stamps)


def _month_numbers(text: Column) -> Column:
    names = pa.array([datetime.date(2000, month, 1).strftime("%b") for month in range(1, 13)])
    found = pc.index_in(pc.utf8_capitalize(pc.utf8_slice_codeunits(text, 0, 3)), names)
    return pc.coalesce(pc.add(found, 1).cast(pa.string()), text)


def _portable(stamps: Stamps) -> Stamps:
    """In a zone whose name pandas reads back, as Arrow spells it."""
    if isinstance(stamps, pd.DatetimeIndex) and stamps.tz is not None:
        return stamps.tz_convert(pa.array(stamps[:1]).type.tz)
    return stamps

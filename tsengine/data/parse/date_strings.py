"""Dates as text, in a given or an inferred format. Callers pass each distinct text once."""

import datetime
import functools
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data import messages
from tsengine.data.arrays import Bools
from tsengine.data.parse.faults import Fault, faults_where
from tsengine.data.time.frequency import DAY
from tsengine.data.time.grid import wall_clock
from tsengine.data.time.inference import coarsest_grid
from tsengine.errors import InputError, option

Texts: TypeAlias = "pd.Index[str]"

ISO = "ISO8601"
_DISTANT_YEAR = r"(?<![\d:+])(?!1[7-9]|2[01]|0000)\d{4}(?![\d:])"
_FORMATS = [
    *(
        mark.join(order).replace("Y", year)
        for mark in "/.- "
        for year in "Yy"
        for order in (
            ("%d", "%m", "%Y"),
            ("%m", "%d", "%Y"),
            ("%Y", "%m", "%d"),
            *(("%d", month, "%Y") for month in ("%b", "%B")),
            *((month, "%d", "%Y") for month in ("%b", "%B")),
            *((month, "%Y") for month in ("%b", "%B")),
        )
    ),
    *(f"%Y{mark}{rest}" for mark in "/.- " for rest in ("%m", "%b", "%B", f"%b{mark}%d")),
    *(f"%m{mark}%Y" for mark in "/.-"),
    "%d%b%Y",
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_MANY_TEXTS = 3000
_OFFSET = r"(?<=\d:\d\d)(?:\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
_DIGITS_AS_ONES = str.maketrans("0123456789", "1" * 10)
_REWRITES: list[tuple[str, Any]] = [
    (r"\s{2,}|[^\S ]", " "),
    (r"^ | $", ""),
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"(?<=\d)(?:st|nd|rd|th)\b|(?<=[a-z]{3})\.|,(?= )", ""),
    (r"\bsept\b", "Sep"),
    (r"^(\d{1,2})\. (?=[a-z])", r"\1 "),
    (r"(?<=\d)([ap]m)$", r" \1"),
    (r"(?<=\d) (?:UTC|GMT)$", "Z"),
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3"),
    (r"^(\d{4})(?:[年년] ?|-?M)(\d\d?)[月월]?$", r"\1-\2"),
    (r"^Q([1-4])[-/ ]?(\d{4})$", r"\2Q\1"),
    (r"^(\d{4})[-/ ]?Q([1-4])$", lambda match: f"{match[1]}-{3 * int(match[2]) - 2:02}"),
]


def are_dates(texts: Sequence[str]) -> Bools:
    """Whether each text has the shape of a date, in some reading."""
    return np.array([bool(_formats_of(text)) for text in _normalize(texts)], bool)


def parse_dates(
    texts: Texts, date_format: str | None, zoned: bool | None = None
) -> tuple[pd.DatetimeIndex, str, list[Fault]]:
    """The dates, with NaT for a fault, and their format. Given `zoned`, it infers nothing."""
    form = date_format or ISO
    dates = _parse(texts, form, zoned) if date_format or texts.str.match(r"\d{4}").all() else None
    if dates is None or dates.hasnans:
        tidy = pd.Index(_normalize(texts.tolist()))
        if date_format and dates is not None:  # which may spell out what `tidy` has lost
            dates = _parse(tidy.where(dates.isna(), texts), form, zoned)
            iso = tidy.str.match(r"\d{4}-\d\d-\d\d")  # as a workbook's real dates are read
            if dates.hasnans and zoned is not None:  # a job's files may differ in this
                dates = dates.where(dates.notna() | ~iso, _parse(tidy, ISO, zoned))
            elif dates.hasnans and iso.all():
                dates = _parse(tidy, ISO)
        else:
            form, dates = _infer_format(texts, tidy)

    def describe(index: int) -> str:
        why = f"is not a date like the others: correct it, or pass {option('date_format')}"
        if form != ISO and date_format:
            why = f"does not match {option('date_format', date_format)}"
        elif zoned is None and dates.isna().all():
            serial = "excel" if re.fullmatch(r"\d{5}\.\d+", texts[index]) else None
            why = (
                f"is not a date: pass {option('date_format', serial)}, or {option('time_col', '')} "
            )
            why += "to take the rows in order"
        return f"has the time {texts[index]!r}, which {why}"

    return dates, form, faults_where(dates.isna(), describe)


def local_times(texts: Texts, form: str) -> pd.DatetimeIndex:
    """Texts that end in a UTC offset, as their own clocks showed them."""
    bare = pd.Index(texts, dtype=object).str.replace(_OFFSET, "", regex=True)
    return parse_dates(bare, re.sub(" ?%z", "", form), zoned=False)[0]


def local_if_more_regular(texts: Texts, form: str, utc: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Midnights or opening hours across a clock change have fewer times of day than in UTC.

    Offsets do not name a zone, so such times become naive.
    """
    if texts.str.endswith("Z").all():
        return utc
    local = local_times(texts, form)
    own, universal = (len(np.unique(wall_clock(dates) % DAY)) for dates in (local, utc))
    distinct = not local.hasnans and local.nunique() == utc.nunique()
    return local if distinct and own < universal else utc


def _infer_format(texts: Texts, tidy: Texts) -> tuple[str, pd.DatetimeIndex]:
    """The format that reads every text as a regular grid, or else the one that reads the most."""
    formats = list(dict.fromkeys(form for text in _few(tidy, 5) for form in _formats_of(text)))
    likely = [form for form in formats if not _parse(_few(tidy, 200), form).hasnans]
    readings = {form: _parse(tidy, form) for form in likely or formats or [ISO]}
    if complete := {form: dates for form, dates in readings.items() if not dates.hasnans}:
        form = _choose(complete, texts)
    else:
        form = min(readings, key=lambda form: np.count_nonzero(readings[form].isna()))
    return form, readings[form]


def _few(texts: Texts, about: int) -> Texts:
    return texts[:: max(1, len(texts) // about)]


def _choose(readings: dict[str, pd.DatetimeIndex], texts: Texts) -> str:
    distinct: dict[str, pd.DatetimeIndex] = {}
    for form, dates in readings.items():
        if not any(dates.equals(other) for other in distinct.values()):
            distinct[form] = dates
    regular = [form for form, dates in distinct.items() if len(distinct) == 1 or _regular(dates)]
    if len(regular) == 1:
        return regular[0]
    forms = regular or list(distinct)
    shown = int(np.argmax(distinct[forms[0]] != distinct[forms[1]]))
    choices = " or ".join(
        f"{option('date_format', form)} for {messages.format_time(distinct[form][shown])}"
        for form in forms
    )
    raise InputError(f"dates such as {texts[shown]!r} can be read in several ways: pass {choices}")


def _regular(dates: pd.DatetimeIndex) -> bool:
    """Whether the days fill most of a grid of years at most, or of days if one has many times."""
    days = dates.tz_localize(None).normalize().unique().sort_values()
    grid = coarsest_grid(days)
    positions = grid.positions(days)
    longest = pd.Timedelta(days=1 if dates.nunique() > 2 * len(days) else 366)
    if len(days) > 1 and (days[1:] - days[:-1]).min() > longest:
        return False
    return bool(2 * len(days) > positions[-1] - positions[0] + 1)


def _normalize(texts: Sequence[str]) -> Sequence[str]:
    """A rewrite is first tried on the texts without their digits' values, of which few differ."""
    outlines = set("\0".join(texts).translate(_DIGITS_AS_ONES).split("\0"))
    for source, replacement in _REWRITES:
        if any(map((pattern := re.compile(source, re.IGNORECASE)).search, outlines)):
            outlines = {pattern.sub(replacement, outline) for outline in outlines}
            texts = [pattern.sub(replacement, text) for text in texts]
    return texts


def _formats_of(text: str) -> list[str]:
    if re.fullmatch(r"\d{4}-\d\d?(-\d\d?([T ]\d.*)?)?|\d{8}T\d+Z?", text):
        return [ISO]
    if week := re.fullmatch(r"\d{4}(-?)W\d\d", text):
        return [f"%G{week[1]}W%V"]
    date = re.sub(r" \d\d?:\d\d.*", "", text)
    return [form for form in _formats_with(_marks(date)) if _shape(form).fullmatch(date)]


def _marks(text: str) -> str:
    return re.sub(r"[^-/. ]", "", text)


@functools.lru_cache(maxsize=64)
def _formats_with(marks: str) -> list[str]:
    return [form for form in _FORMATS if _marks(form) == marks]


@functools.cache
def _shape(form: str) -> re.Pattern[str]:
    """strptime would tell too, but it caches too few formats to try many on each text."""
    months = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    fields = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"(0?[1-9]|1[0-2])", "%d": r"[0-3]?\d"}
    fields |= {"%b": months, "%B": months + "(uary|ruary|ch|il|e|y|ust|tember|ober|ember)?"}
    pattern = re.sub("%.", lambda code: fields[code[0]], form.replace(".", r"\."))
    return re.compile(pattern, re.IGNORECASE)


def _parse(texts: Texts, form: str, zoned: bool | None = None) -> pd.DatetimeIndex:
    """NaT where a text does not fit. A time of day may follow a format that has none."""
    if "%V" in form and "%u" not in form:
        texts, form = texts + " 1", form + " %u"  # an ISO week maps to its Monday
    offsets = texts.str.contains(r"\d:\d\d.*(?:Z|[-+]\d\d(?::?\d\d)?)$")
    zoned = ("%z" in form or bool(offsets.any())) if zoned is None else zoned
    clocks = [""] if form == ISO or re.search("%[HIXc]", form) else _CLOCKS
    colons = str(texts[-1]).count(":")
    clocks = sorted(clocks, key=lambda clock: clock.count(":") != colons)  # a mismatch is slow
    readable = (offsets == zoned) & texts.str.contains(r"\d")  # pandas would read "today"
    dates = np.full(len(texts), np.datetime64("NaT", "us"))
    for clock in clocks:
        if (unread := np.isnat(dates) & readable).any():
            full = form + clock + ("%z" if zoned and clock else "")
            dates[unread] = _to_datetime(texts[unread], full)
    index = pd.DatetimeIndex(dates)
    if "%y" in form:  # the pivot for two-digit years
        ahead = index.year > datetime.date.today().year + 10
        index = index.where(~ahead, index - pd.DateOffset(years=100))
    if not zoned:
        return index
    return index.tz_localize("UTC").tz_convert(_common_offset(texts[index.notna()]))


def _to_datetime(texts: Texts, form: str) -> NDArray[np.datetime64]:
    """pandas takes microseconds for a text, so many are read as their few days and clock times."""
    parts = re.fullmatch(r"([^:]*[^:\s])\s+(%[HI]:(?:%[MSfp]|[:. ])+)", form)
    if not parts or len(texts) < _MANY_TEXTS:
        return _strptime(texts, form)

    def read_without(pattern: str, own_form: str) -> NDArray[np.datetime64]:
        rest = pc.replace_substring_regex(pa.array(texts), pattern, "")
        distinct = rest.unique()
        found = _strptime(pd.Index(distinct.to_pylist()), own_form)
        return np.asarray(found.take(pc.index_in(rest, distinct)))

    days, clocks = read_without(r"\s+\d\d?:.*", parts[1]), read_without(r"^[^:]*\s", parts[2])
    return np.asarray(days + (clocks - np.datetime64("1900-01-01")))  # strptime's default day


def _strptime(texts: Texts, form: str) -> NDArray[np.datetime64]:
    try:
        found = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"{option('date_format', form)} is not a format: {error}") from None
    dates = found.to_numpy("M8[us]", copy=True)
    if found.hasnans and found.unit == "ns":  # as in pandas 2: these reach from 1677 to 2262
        for index in np.flatnonzero(found.isna() & texts.str.contains(_DISTANT_YEAR)).tolist():
            year = int(re.findall(_DISTANT_YEAR, texts[index])[0])
            cycles = (year - 1800) // 400  # of the calendar, which repeats after 146,097 days
            near = re.sub(_DISTANT_YEAR, str(year - 400 * cycles), texts[index], count=1)
            date = pd.to_datetime([near], format=form, errors="coerce", utc=True)
            dates[index] = date.to_numpy("M8[us]")[0] + np.timedelta64(146_097 * cycles, "D")
    return dates


def _common_offset(texts: Texts) -> datetime.tzinfo | str:
    by_ending = {text[-len("+01:00") :]: text for text in texts.tolist()}
    offsets = {found[1] for text in by_ending.values() if (found := re.search(_OFFSET, text))}
    if len(offsets) != 1 or (offset := offsets.pop())[0] not in "+-":
        return "UTC"
    return pd.Timestamp(f"2000-01-01T00:00{offset}").tz or "UTC"

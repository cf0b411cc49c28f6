"""What `events=` takes, from a frame, a mapping or a file to the rows that settings store."""

import datetime
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tsengine.data.frames import InputFrame, decoded
from tsengine.data.io.files import load
from tsengine.data.messages import format_names
from tsengine.data.parse.time_cells import TimeFormat, parse_timestamps
from tsengine.errors import InputError, option, prefixed

_MAX_NAMES = 256
_MAX_DAYS = 10**6  # of all events together
_UNNAMED = "event"
_COLUMNS = {
    "name": "name|event|event_name|holiday",
    "first": "date|ds|day|start|start_date|first|first_date|from",
    "last": "last|last_date|end|end_date|until|to",
    "lower_window": "lower_window",
    "upper_window": "upper_window",
    "ignored": r"prior_scale|description|(comment|note|remark)s?|unnamed:_\d+|",
}
_ISO = r"\d{4}-\d\d-\d\d"
_ADVICE = "write the dates like 2024-12-25"


class Event(NamedTuple):
    name: str
    first: str  # ISO dates
    last: str


def as_events(given: Any) -> tuple[Event, ...] | None:
    """Distinct and sorted. It takes its own result, also after a round trip through JSON."""
    if given is None:
        return None
    with prefixed(option("events")):
        events = tuple(sorted(set(_events(_columns(given)))))
        if (count := len({event.name for event in events})) > _MAX_NAMES:
            raise InputError(f"there are {count:,} names, and the limit is {_MAX_NAMES}")
        return events


def _columns(given: Any) -> dict[str, list[Any]]:
    """By their keys in `_COLUMNS`."""
    if isinstance(given, list | tuple):
        return _from_rows(given)
    if isinstance(given, Mapping) and not {"ds", "date"} & set(given):
        return _from_rows([row for key, value in given.items() for row in _rows(key, value)])
    if isinstance(given, Mapping):
        given = pd.DataFrame(dict(given))
    elif isinstance(given, str | os.PathLike):
        given = _read(given)
    frame, columns = InputFrame(given), {}
    for name in frame.names:
        spelled = name.strip().lower().replace(" ", "_")
        key = next((key for key, names in _COLUMNS.items() if re.fullmatch(names, spelled)), None)
        if key is None or (key in columns and key != "ignored"):
            raise InputError(
                f"column {name!r} has no place among {format_names(frame.names)}: events need the "
                "columns date and name, and may have last_date. They apply to every series, so "
                f"give what differs between series as {option('inputs')}"
            )
        columns[key] = decoded(frame[name]).to_pylist()
    if "first" not in columns:
        raise InputError(f"no column is called date or ds, among {format_names(frame.names)}")
    return columns


def _read(path: str | os.PathLike[str]) -> pa.Table:
    try:
        return load(path).columns
    except InputError as error:
        advice = "File options do not reach events: save them as plain UTF-8 CSV, with a header"
        raise InputError(f"{os.fspath(path)}: {error}. {advice}") from None


def _rows(key: Any, value: Any) -> list[tuple[Any, ...]]:
    """From a date and its name; or from a name and its dates, each a day or (first, last)."""
    if isinstance(key, datetime.date | np.datetime64) or re.fullmatch(_ISO, str(key)):
        return [(value, key)]
    if isinstance(value, tuple) and len(value) == 2 and not isinstance(value[0], tuple | list):
        raise InputError(f"{key!r} has a pair: write [(first, last)] for a span, or [one, other]")
    several = isinstance(value, Iterable) and not isinstance(value, str)
    dates = list(value) if several else [value]
    return [(key, *one) if isinstance(one, tuple | list) else (key, one) for one in dates]


def _from_rows(rows: Any) -> dict[str, list[Any]]:
    for row in rows:
        if not isinstance(row, tuple | list) or len(row) not in (2, 3):
            raise InputError(f"an event is (name, date) or (name, first, last), not {row!r}")
    places = {"name": 0, "first": 1, "last": -1}
    return {key: [row[place] for row in rows] for key, place in places.items()}


def _events(columns: dict[str, list[Any]]) -> Iterable[Event]:
    if not (count := len(columns["first"])):
        raise InputError("there is no event")
    names = columns.get("name", [_UNNAMED] * count)
    if empty := [n for n in range(count) if _is_empty(names[n]) or _is_empty(columns["first"][n])]:
        raise InputError(f"event {empty[0] + 1} lacks its name or its date")
    ends = zip(columns["first"], columns.get("last", columns["first"]), strict=True)
    cells = columns["first"] + [first if _is_empty(last) else last for first, last in ends]
    firsts, lasts = _days(cells).reshape(2, count)
    firsts = firsts - _window(columns, "lower_window", -1)
    lasts = lasts + _window(columns, "upper_window", 1)
    if (lasts < firsts).any():
        n = (lasts < firsts).argmax()
        raise InputError(f"{names[n]!r} ends on {lasts[n]}, before it starts on {firsts[n]}")
    if (days := int((lasts - firsts).view(np.int64).sum()) + count) > _MAX_DAYS:
        raise InputError(f"they last {days:,} days in all, and the limit is {_MAX_DAYS:,}")
    rows = zip(names, firsts, lasts, strict=True)
    return [Event(str(name).strip(), str(first), str(last)) for name, first, last in rows]


def _is_empty(cell: Any) -> bool:
    return pd.isna(cell) is True or not str(cell).strip()


def _days(cells: list[Any]) -> Any:
    """A time counts as its local date. Events have no grid that would tell a day from a month."""
    texts = [re.sub(f"^({_ISO})[T ].*", r"\1", str(cell).strip()) for cell in cells]
    ambiguous = InputError(f"dates such as {texts[0]!r} can be read in several ways: {_ADVICE}")
    try:
        stamps, form, _ = parse_timestamps(pa.array(texts), TimeFormat())
    except InputError:
        raise ambiguous from None
    for text, stamp in zip(texts, stamps, strict=True):
        has_day = len(re.findall(r"\d+|[a-zA-Z]+", text)) >= 3 or re.fullmatch(r"\d{8}", text)
        if not (has_day and isinstance(stamp, pd.Timestamp)):
            raise InputError(f"{text!r} is not the date of a day: {_ADVICE}")
    dates = pd.DatetimeIndex(stamps).tz_localize(None)
    if re.match("%[dm].%[dm]", str(form.pattern)) and dates.day.max() <= 12:
        raise ambiguous
    return dates.to_numpy("M8[D]")


def _window(columns: dict[str, list[Any]], name: str, sign: int) -> Any:
    """Prophet's: how many days an event reaches to one side."""
    cells = [0 if _is_empty(cell) else cell for cell in columns.get(name, [0])]
    days = sign * np.asarray(pd.to_numeric(cells, errors="coerce"), float)
    if not (valid := (days >= 0) & (days <= 366) & (days == days.round())).all():
        got = cells[valid.argmin()]
        raise InputError(f"{name} must be whole days from 0 to {366 * sign}, got {got!r}")
    return days.astype(np.int64)

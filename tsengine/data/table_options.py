"""The settings that say how a frame is read."""

import dataclasses
import datetime
import json
import numbers
import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import pandas as pd

from tsengine.data.time.frequency import Frequency
from tsengine.errors import InputError, check_choice, option

Names: TypeAlias = str | Sequence[str]
Marks: TypeAlias = str | float | Sequence[str | float]
Gaps: TypeAlias = Literal["missing", "zero"]
Duplicates: TypeAlias = Literal["error", "sum", "mean", "last"]

STANDARD_NAMES = {"id_col": "unique_id", "time_col": "ds", "target_col": "y"}
COVARIATE_OPTIONS = ("inputs", "past_inputs", "static", "categorical", "zero_if_empty")
COLUMN_OPTIONS = (*STANDARD_NAMES, *COVARIATE_OPTIONS)
# Date formats that are a count: the seconds in its unit, and its value at the start of 1970.
EPOCH_FORMATS = {"excel": (86_400, 25_569), "excel1904": (86_400, 24_107), "unix": (1, 0)}
INTEGER = "integer"  # the format of times that count steps, even if they look like dates


@dataclasses.dataclass(frozen=True)
class Table:
    """Which columns hold what, and how absent and duplicate rows are treated.

    A column left as None is inferred. An empty `id_col` says that the table is one series, and an
    empty `time_col` that its rows are in time order. Several time columns are the year, month,
    day, hour and minute, or a date and a time of day. docs/tables.md describes every option.

    >>> Table(id_col=["store", "sku"], gaps="zero").id_cols
    ('store', 'sku')
    """

    id_col: Names | None = None
    time_col: Names | None = None
    target_col: str | None = None
    inputs: Names = ()
    static: Names = ()
    freq: str | int | None = None
    gaps: Gaps | None = None  # as "missing", but a fit refuses a table where it matters
    duplicates: Duplicates = "error"
    timezone: str | None = None
    date_format: str | None = None
    as_of: str | int | datetime.date | None = None
    past_inputs: Names = ()  # known only up to a forecast's origin
    categorical: Names = ()  # a fit adds the inputs and past inputs that hold text
    zero_if_empty: Names | None = None  # inputs; for a category, 0 is then one more code
    na_values: Marks = ()  # that mean a missing value, besides the usual ones

    def __post_init__(self) -> None:
        for key in COLUMN_OPTIONS:
            names = column_names(key, given := getattr(self, key))
            if key == "target_col" and given is not None and len(names) != 1:
                raise InputError(f"{option(key)} names one column, not {given!r}")
            if key not in STANDARD_NAMES and (given is not None or key != "zero_if_empty"):
                self._set(key, names)
            elif given is not None:
                self._set(key, names[0] if len(names) == 1 else names)
        self._set("na_values", self.marks)
        if self.gaps is not None:
            check_choice(option("gaps"), self.gaps, get_args(Gaps))
        check_choice(option("duplicates"), self.duplicates, get_args(Duplicates))
        if self.freq is not None:
            self._set("freq", str(getattr(self.freq, "freqstr", self.freq)))
            Frequency.parse(str(self.freq))
        if self.timezone is not None:
            self._set("timezone", _zone(self.timezone))
        if self.date_format not in (None, INTEGER, *EPOCH_FORMATS) and "%" not in str(
            self.date_format
        ):
            raise InputError(
                f'{option("date_format")} takes "excel", "unix", "integer" or strptime codes, '
                f"as in {option('date_format', '%d/%m/%Y')}, not {self.date_format!r}"
            )
        if self.as_of is not None:
            self._set("as_of", parse_time_option("as_of", self.as_of))

    def _set(self, key: str, value: object) -> None:
        object.__setattr__(self, key, value)

    @property
    def marks(self) -> tuple[str, ...]:
        """The `na_values`, as text."""
        marks = self.na_values
        given = [marks] if isinstance(marks, str | int | float) else marks
        if not isinstance(given, Sequence) or not all(
            isinstance(m, str | numbers.Real) for m in given
        ):
            raise TypeError(f"{option('na_values')} takes words or numbers, not {marks!r}")
        return tuple(map(str, given))

    @property
    def id_cols(self) -> tuple[str, ...]:
        return column_names("id_col", self.id_col)

    @property
    def time_cols(self) -> tuple[str, ...]:
        return column_names("time_col", self.time_col)

    @property
    def key_cols(self) -> list[str]:
        return [*self.id_cols, *self.time_cols]

    @property
    def input_cols(self) -> list[str]:
        """The columns of `Panel.inputs`."""
        return [*self.inputs, *self.past_inputs]

    @property
    def value_cols(self) -> list[str]:
        """The target, the inputs and the static columns."""
        return [str(self.target_col), *self.input_cols, *self.static]

    @property
    def used_cols(self) -> list[str]:
        return list(dict.fromkeys(self.key_cols + self.value_cols))

    def for_file(self) -> "Table":
        """Without the names that `read` gives. If a file has them, they are inferred."""
        joined_key = self.id_cols[:1] == ("unique_id",) and len(self.id_cols) > 2
        names: dict[str, Any] = {"id_col": self.id_cols[1:]} if joined_key else {}
        names |= {key: None for key, name in STANDARD_NAMES.items() if getattr(self, key) == name}
        return dataclasses.replace(self, **names)

    def check_key_order(self, fitted: "Table") -> None:
        """The parts of a key in another order would name other series than a model knows."""
        now, then = ([n for n in one.id_cols if n != "unique_id"] for one in (self, fitted))
        if now != then and sorted(now) == sorted(then):
            advice = f"give {option('id_col')} in that order"
            raise InputError(f"the model names its series by {', '.join(then)}: {advice}")

    def to_dict(self) -> dict[str, Any]:
        """Without the later options that are unset, so that an older model keeps its checksum."""
        unset = {"past_inputs": (), "categorical": (), "zero_if_empty": None, "na_values": ()}
        return {
            key: value for key, value in vars(self).items() if (key, value) not in unset.items()
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str) -> "Table":
        return cls(**json.loads(text))


def column_names(key: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, str | numbers.Integral):
        value = [value] if value != "" else []
    if not isinstance(value, Sequence | pd.Index) or not all(
        isinstance(name, str | numbers.Integral) for name in value
    ):
        raise TypeError(f"{option(key)} takes column names, not {type(value).__name__}")
    names = tuple(str(name) for name in value if name != "")
    if len(set(names)) < len(names):
        raise InputError(f"{option(key)} names a column twice: {', '.join(names)}")
    return names


def _zone(zone: object) -> str:
    try:
        pd.Timestamp(0, tz=str(zone))
    except (LookupError, ValueError, OSError):
        raise InputError(
            f"{option('timezone', zone)} is not a time zone such as Europe/Berlin"
        ) from None
    return str(zone)


def parse_time_option(name: str, value: Any) -> str | int:
    """An integer, or a date as ISO text."""
    if isinstance(value, numbers.Integral) or str(value).lstrip("-").isdecimal():
        if abs(int(value)) >= 2**62:
            raise InputError(f"{option(name)} is too large to be a time: {value}")
        return int(value)
    nearby = re.sub(r"^\d{4}", "2000", str(value))  # pandas 2 parses only 1677 to 2262
    if pd.isna(pd.to_datetime(nearby, format="ISO8601", errors="coerce")):
        raise InputError(f"{option(name, value)} is not an integer, or a date like 2024-01-31")
    if str(value).startswith(("0000", "0001", "9999")):
        raise InputError(f"{option(name)} is at the very end of the calendar: {value}")
    return str(value)

"""One time axis for all series, on which every timestamp is an integer position."""

import dataclasses
import json
import re
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tsengine.data import messages
from tsengine.data.arrays import Bools, Floats, Ints, compact_range
from tsengine.data.time.clock_changes import ZonedWeek
from tsengine.data.time.frequency import DAY, HOUR, MINUTE, MONTH_END, WEEK, Frequency, Unit
from tsengine.data.time.open_week import OpenWeek
from tsengine.errors import InputError, option

Stamps: TypeAlias = "pd.Index[Any]"  # whole numbers, or dates

BY_CALENDAR = {"business": 5, "month": 12, "half-month": 24}  # such units, and their cycles
_MONDAY = np.datetime64("1970-01-05")
# A day inside the calendar, so that they are dates in every zone.
FIRST_DATE, LAST_DATE = np.datetime64("0001-01-02"), np.datetime64("9999-12-30T23:59:59")


@dataclasses.dataclass(frozen=True)
class Grid:
    """Position p lies `p * step + phase` units after the start of 1970 (or after zero).

    The unit is a whole number, a microsecond that has `"elapsed"`, one on the `"wall"` clock, a
    `"business"` day, a `"month"` or a `"half-month"`.
    With `open_slots`, positions count only the open steps.

    >>> Grid("month").positions(["1970-03-01", "2024-01-01"]).tolist()
    [2, 648]
    """

    unit: Unit
    step: int = 1
    phase: int = 0
    timezone: str | None = None
    clock: int = 0  # business days and months: the time of day
    day: int = 1  # months: the day, or the last one of a shorter month
    weekdays_only: bool = False  # months: a weekend rolls to a business day of the same month
    open_slots: tuple[tuple[int, int], ...] = ()  # wall clock: if some are closed; see `OpenWeek`
    second_day: int = MONTH_END  # half-months: `day` is the first

    def __post_init__(self) -> None:
        object.__setattr__(self, "open_slots", tuple(map(tuple, self.open_slots)))  # from JSON
        if self.open_slots and (self.unit != "wall" or not self._week.is_valid):
            raise InputError(f"the grid's open slots do not fit its week: {self.open_slots}")
        if self.unit == "half-month" and not 1 <= self.day < self.second_day <= MONTH_END:
            raise InputError(f"the grid's days are out of order: {self.day}, {self.second_day}")

    @property
    def _week(self) -> OpenWeek:
        return OpenWeek(self.open_slots, self.step, self.phase)

    @property
    def _zoned_week(self) -> ZonedWeek | None:
        """Longer steps keep to the wall clock, whatever it does."""
        if self.open_slots and self.timezone and self.step <= HOUR:
            return ZonedWeek.of(self._week, self.timezone)
        return None

    @property
    def always_open(self) -> "Grid":
        """This grid with its closed times, such as the weekends between business days."""
        if self.unit == "business" and self.step == 1:
            return Grid("wall", DAY, self.clock, self.timezone)
        return dataclasses.replace(self, open_slots=())

    @property
    def frequency(self) -> Frequency:
        weekday = (self.phase // DAY + 3) % 7  # 1970 began on a Thursday
        anchor = self.phase % 12 if self.unit == "month" else weekday
        return Frequency(
            self.unit, self.step, anchor, self.day, self.weekdays_only, self.second_day
        )

    @property
    def name(self) -> str:
        """The pandas alias, which `freq=` takes."""
        return self.frequency.alias

    @property
    def description(self) -> str:
        opening = self._week.description if self.open_slots else None
        return ", ".join(filter(None, [self.frequency.description, opening, self.timezone]))

    @property
    def steps_per_week(self) -> int | None:
        """None for numbered steps, months, and steps that do not divide a week."""
        if self.open_slots:
            return self._week.size
        week = {"business": 5, "elapsed": WEEK, "wall": WEEK}.get(self.unit)
        return None if week is None or week % self.step else week // self.step

    @property
    def season(self) -> int | None:
        """The usual season length: 1 where no cycle is a whole number of steps."""
        if self.unit == "integer":
            return None
        if self.open_slots:
            return self._week.season
        if self.unit in BY_CALENDAR:
            cycle = BY_CALENDAR[self.unit]
        else:
            cycles = [(MINUTE, HOUR), (DAY, DAY), (WEEK, WEEK)]
            cycle = next((cycle for below, cycle in cycles if self.step < below), 52 * WEEK)
        return 1 if cycle % self.step else cycle // self.step

    @property
    def is_daily(self) -> bool:
        """Whether steps are a day or longer."""
        return self.unit not in ("elapsed", "wall") or self.step >= DAY

    @property
    def ignores_offsets(self) -> bool:
        """Whether it follows a local clock whose zone is unknown, and whose UTC offset changes."""
        return self.unit not in ("integer", "elapsed") and _is_offset_or_none(self.timezone)

    def positions(self, stamps: Any) -> Ints:
        """Where the stamps lie. One that is off the grid is an error."""
        stamps = pd.Index(stamps)
        if pd.api.types.is_string_dtype(stamps):
            stamps = pd.to_datetime(stamps, format="ISO8601")
        positions, exact = self.locate(stamps)
        if not exact.all():
            stray = messages.format_time(stamps[int(exact.argmin())])
            raise InputError(f"{stray} is not on the time grid ({self.description})")
        return positions

    def locate(self, stamps: Stamps) -> tuple[Ints, Bools]:
        """The last position at or before each stamp, and whether the stamp is on it."""
        stamps = self._comparable(stamps)
        positions = (self.count(stamps) - self.phase) // self.step
        if zoned := self._zoned_week:
            positions = zoned.positions(Grid("elapsed").count(stamps))
        elif self.open_slots:
            positions = self._week.positions(positions)
        both: Any = self.stamps(positions), stamps  # NumPy compares them much faster than pandas
        found, given = (np.asarray(one.tz_convert(None) if self.timezone else one) for one in both)
        return positions - (found > given), found == given

    def count(self, stamps: Stamps) -> Ints:
        """The stamps in this grid's unit."""
        if self.unit == "integer":
            return stamps.to_numpy(np.int64)
        if self.unit == "elapsed":
            return pd.DatetimeIndex(stamps).to_numpy("M8[us]").view(np.int64)
        wall = wall_clock(stamps)
        if self.unit == "wall":
            return wall
        days = (wall // DAY).view("M8[D]")
        if self.unit == "business":
            return np.asarray(np.busday_count(_MONDAY, days), np.int64)
        months = days.astype("M8[M]").view(np.int64)
        if self.unit == "month":
            return months
        return np.asarray(2 * months + (days >= self._days(2 * months + 1)))

    def stamps(self, positions: ArrayLike) -> Stamps:
        steps = np.asarray(positions, np.int64).ravel()
        if zoned := self._zoned_week:
            return Grid("elapsed", timezone=self.timezone).stamps(zoned.times(steps))
        counts = (self._week.steps(steps) if self.open_slots else steps) * self.step + self.phase
        if self.unit == "integer":
            return pd.Index(counts)
        if self.unit in BY_CALENDAR:
            counts = self._days(counts).view(np.int64) * DAY + self.clock
        stamps = pd.DatetimeIndex(counts.view("M8[us]"))
        if self.timezone is None:
            return stamps
        if self.unit == "elapsed":
            return stamps.tz_localize("UTC").tz_convert(self.timezone)
        first = np.ones(len(stamps), bool)
        return stamps.tz_localize(self.timezone, ambiguous=first, nonexistent="shift_forward")

    @property
    def limit(self) -> int:
        """The position after the last possible time."""
        if self.unit == "integer":
            return (2**63 - 1 - self.phase) // self.step + 1
        last = pd.DatetimeIndex(np.array([LAST_DATE], "M8[us]"))
        return int(dataclasses.replace(self, timezone=None).locate(last)[0][0]) + 1

    def check_horizon(self, ends: ArrayLike, h: int) -> None:
        """Rejects h steps from any of the positions `ends` if they pass the last possible date."""
        if np.size(ends) and h > (room := self.limit - int(np.asarray(ends).max())):
            raise InputError(
                f"{option('h', h)} runs past the last possible date: there is room for"
                f" {max(room, 0):,} steps"
            )

    def calendar(self, positions: ArrayLike) -> Floats:
        """[..., K]: a sine and a cosine for each of day, week and year, if longer than a step."""
        positions = np.asarray(positions, np.int64)
        distinct, index = compact_range(positions.ravel())
        fractions = self._cycle_fractions(distinct)
        waves = [wave(2 * np.pi * fraction) for fraction in fractions for wave in (np.sin, np.cos)]
        table = np.stack(waves, axis=-1) if waves else np.empty((len(distinct), 0))
        return table[index].reshape(*positions.shape, len(waves))

    def to_dict(self) -> dict[str, Any]:
        """Without the later fields that are unset, so that an older model keeps its checksum."""
        unset = {"open_slots": (), "second_day": MONTH_END}
        return {
            key: value for key, value in vars(self).items() if (key, value) not in unset.items()
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str) -> "Grid":
        return cls(**json.loads(text))

    def _cycle_fractions(self, positions: Ints) -> list[Floats]:
        if self.unit == "integer":
            return []
        if self.unit in ("month", "half-month"):
            year = BY_CALENDAR[self.unit]
            return [(positions * self.step + self.phase) % year / year] if self.step < year else []
        wall = wall_clock(self.stamps(positions))
        step = self.step * DAY if self.unit == "business" else self.step
        year = 31_556_952 * 1_000_000  # the mean Gregorian year
        return [wall % cycle / cycle for cycle in (DAY, WEEK, year) if step < cycle]

    def _days(self, counts: Ints) -> Any:
        if self.unit == "business":
            return np.busday_offset(_MONDAY, counts)
        day: Any = self.day
        if self.unit == "half-month":
            counts, day = counts // 2, np.where(counts % 2, self.second_day, day)
        first, following = (months.view("M8[M]").astype("M8[D]") for months in (counts, counts + 1))
        days = np.minimum(first + (day - 1), following - 1)
        return np.busday_offset(days, 0, "modifiedfollowing") if self.weekdays_only else days

    def _comparable(self, stamps: Stamps) -> Stamps:
        dated = isinstance(stamps, pd.DatetimeIndex)
        if dated == (self.unit == "integer"):
            seen = "dates" if dated else "numbers"
            raise InputError(f"the times are {seen}, but the time grid is {self.description}")
        if not isinstance(stamps, pd.DatetimeIndex):
            return stamps
        if self.ignores_offsets and _is_offset_or_none(stamps.tz):
            return stamps.tz_localize(None).tz_localize(self.timezone)
        if stamps.tz is None and self.timezone is not None:
            raise InputError(
                "the times have no zone, but the time grid has: "
                f"pass {option('timezone', self.timezone)} if they are local times there"
            )
        if stamps.tz is not None and self.timezone is None:
            raise InputError(f"the times are in the zone {stamps.tz}, but the time grid has none")
        return stamps.tz_convert(self.timezone) if self.timezone else stamps


def _is_offset_or_none(zone: object) -> bool:
    return zone is None or re.search(r"[-+]\d\d:\d\d$|FixedOffset", str(zone)) is not None


def wall_clock(stamps: Stamps) -> Ints:
    """Microseconds since 1970 as a local clock shows them."""
    naive = pd.DatetimeIndex(stamps).tz_localize(None) if getattr(stamps, "tz", None) else stamps
    return np.asarray(naive, "M8[us]").view(np.int64)

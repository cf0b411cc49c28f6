"""The time of each row, from a table's time columns."""

import dataclasses
import re
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from tsengine.data.arrays import Indices
from tsengine.data.frames import InputFrame, converting
from tsengine.data.parse.date_parts import join_date_parts
from tsengine.data.parse.faults import Fault, fault_free, faults_where, take_faults
from tsengine.data.parse.ids import factorize
from tsengine.data.parse.time_cells import SERIAL_DAYS, TimeFormat, parse_timestamps
from tsengine.data.parse.timezones import localize
from tsengine.data.table_options import INTEGER, Table
from tsengine.data.time.grid import Stamps
from tsengine.errors import InputError, option


@dataclasses.dataclass(frozen=True)
class Times:
    """Row r has the time `stamps[codes[r]]`, or the code -1 and a fault."""

    codes: Indices
    stamps: Stamps  # distinct and sorted
    faults: list[Fault] = dataclasses.field(default_factory=list)
    format: TimeFormat = dataclasses.field(default_factory=TimeFormat)

    @classmethod
    def in_row_order(cls, series: Indices) -> Self:
        """0, 1, 2... in each series."""
        order = np.asarray(pd.Series(series).groupby(series).cumcount(), np.int64)
        return cls(order, pd.Index(np.arange(order.max(initial=-1) + 1)))

    def sorted(self, stamp_faults: list[Fault]) -> Self:
        """From stamps that are in any order, and may repeat or have faults."""
        codes, stamps = self.codes, self.stamps
        faults = self.faults + take_faults(stamp_faults, codes)
        if stamp_faults or not (stamps.is_monotonic_increasing and stamps.is_unique):
            valid = fault_free(stamp_faults, len(stamps))
            stamps = stamps[valid].unique().sort_values()
            codes = np.append(np.where(valid, stamps.get_indexer(self.stamps), -1), -1)[codes]
        if isinstance(stamps, pd.DatetimeIndex) and stamps.tz is not None:
            stamps = stamps.tz_convert(pa.array(stamps[:1]).type.tz)  # a name that pandas reads
        return dataclasses.replace(self, codes=codes, stamps=stamps, faults=faults)

    def localized(self, zone: str | None, series: Indices) -> Self:
        naive = self.stamps
        if zone is None or not len(naive):
            return self
        if not isinstance(naive, pd.DatetimeIndex):
            raise InputError(f"{option('timezone')} applies to dates, and the times are numbers")
        codes, stamps = localize(self.codes, naive, zone, series, self.format.daily)

        def describe(code: int) -> str:
            fix = f"check {option('timezone')}, or drop it and pass {option('duplicates', 'mean')}"
            return f"has the time {naive[code]}, which clocks in {zone} skipped: {fix}"

        skipped = faults_where(stamps.isna(), describe)
        return dataclasses.replace(self, codes=codes, stamps=stamps).sorted(skipped)


def parse_times(
    frame: InputFrame, table: Table, series: Indices, fixed: TimeFormat | None = None
) -> Times:
    """Each distinct cell is parsed once. With a `fixed` format, no cell affects another."""
    names = table.time_cols
    if not names:
        return Times.in_row_order(series)
    codes, cells, missing = factorize({name: frame[name] for name in names}, "time")
    if not len(cells):
        return Times(codes, pd.Index([]), missing)
    with converting(*names):
        cells = cells.combine_chunks()
        column, faults = join_date_parts(cells) if len(names) > 1 else (cells[0].chunk(0), [])
        inferred = TimeFormat(table.date_format, local=False if table.timezone else None)
        stamps, form, unparsed = parse_timestamps(column, fixed or inferred)
    times = Times(codes, stamps, missing, form).sorted(faults + unparsed)
    if fixed is None and table.date_format is None:
        _reject_serial_days(times.stamps, names[0])
    return times.localized(table.timezone, series)


def _reject_serial_days(stamps: Stamps, name: str) -> None:
    if isinstance(stamps, pd.DatetimeIndex) or not re.search("date|datum", name, re.IGNORECASE):
        return
    if SERIAL_DAYS[0] <= stamps.min() <= stamps.max() <= SERIAL_DAYS[1]:
        raise InputError(
            f"column {name!r} holds numbers such as {stamps[0]}, which is how spreadsheets store "
            f"dates: pass {option('date_format', 'excel')}, or {option('date_format', INTEGER)} "
            "if they only count steps"
        )

"""The date format of each file. A file of one day may not show it, and takes it from the others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tsengine.data.parse.date_strings import are_dates, parse_dates
from tsengine.errors import InputError, option, prefixed
from tsengine.jobs.input.dataset import RowRange

_ENOUGH_DATES = 50_000  # distinct cells, of which some nearly always show the format
_CLOCK = re.compile(r"[ T]\d\d?:\d\d.*")


@dataclass(frozen=True)
class FileDates:
    texts: tuple[str, ...] = ()  # distinct dates
    format: str | None = None  # the one that `read` finds, if it finds one
    is_doubtful: bool = False  # whether they can be read in another order too
    name: str = ""

    @classmethod
    def of(cls, columns: Sequence[str], rows: RowRange) -> "FileDates":
        cells: set[str] = set()
        for batch in rows.batches(columns) if columns else ():
            cells.update(pc.utf8_trim_whitespace(batch[0].unique()).drop_null().to_pylist())
            if len(cells) >= _ENOUGH_DATES:
                break
        # The times of one day tell no more than one of them does.
        some = tuple({_CLOCK.sub("", cell): cell for cell in sorted(cells)}.values())
        return replace(cls._of_cells(some), name=rows.slices[0][0].name)

    @classmethod
    @lru_cache(maxsize=4)  # with a file for each series, most have the same
    def _of_cells(cls, cells: tuple[str, ...]) -> "FileDates":
        if not (texts := tuple(compress(cells, are_dates(cells)))):
            return cls()
        try:
            form = parse_dates(pd.Index(texts), None)[1]
        except InputError:
            return cls(texts, is_doubtful=True)
        if _exchanged(form) == form:
            return cls(texts, form)
        days, other = (_days(texts, one) for one in (form, _exchanged(form)))
        if len(other) < len(days):
            return cls(texts, form)
        return cls(texts, None if days.equals(other) else form, is_doubtful=True)

    def fits(self, form: str) -> bool:
        return not parse_dates(pd.Index(self.texts), form)[2]


def date_formats(files: Sequence[FileDates]) -> list[str | None]:
    """It is an error if the other files do not settle how the dates of one are read."""
    certain = sorted({file.format for file in files if file.format and not file.is_doubtful})
    fitting = [[form for form in certain if one.is_doubtful and one.fits(form)] for one in files]
    formats = [own[0] if own else file.format for file, own in zip(files, fitting, strict=True)]
    for form in certain:
        alike = [file for file, own in zip(files, formats, strict=True) if own == form]
        _check_doubtful(alike, form, certain)
    if alone := [n for n, file in enumerate(files) if file.is_doubtful and not fitting[n]]:
        texts = sorted({text for number in alone for text in files[number].texts})
        with prefixed(files[alone[0]].name):
            form = parse_dates(pd.Index(texts), None)[1]
        for number in alone:
            if files[number].format not in (None, form):
                raise _undecided(files[number], form)
            formats[number] = form
    return formats


def _check_doubtful(files: list[FileDates], form: str, certain: list[str]) -> None:
    """A doubtful file takes the others' format, unless its days lie closer in the other order."""
    if not any(file.is_doubtful for file in files):
        return
    other, days = _exchanged(form), [_days(file.texts, form) for file in files]
    counts = pd.Series(np.concatenate(days)).value_counts()
    for file, own in zip(files, days, strict=True):
        if not file.is_doubtful or own.equals(exchanged := _days(file.texts, other)):
            continue
        if len(own) == 1:  # then among those of the other files
            rest = pd.DatetimeIndex(counts.index[counts > counts.index.isin(own)])
            own, exchanged = own.union(rest), exchanged.union(rest)
        if other in certain or file.format == other or _longest_gap(exchanged) < _longest_gap(own):
            raise _undecided(file, form)


def _undecided(file: FileDates, form: str) -> InputError:
    return InputError(
        f"{file.name}: dates such as {file.texts[-1]!r} may be {_exchanged(form)}, though other "
        f"files have {form}: pass {option('date_format', form)} if it holds for all, or write the"
        " dates as 2024-01-31"
    )


def _exchanged(form: str) -> str:
    """With the day for the month. No format starts with the year and then has the day."""
    return re.sub(r"^(%[dm])(\W)(%[dm])", r"\3\2\1", form)


def _days(texts: Sequence[str], form: str) -> pd.DatetimeIndex:
    dates = parse_dates(pd.Index(texts), form)[0].dropna()
    return dates.tz_localize(None).normalize().unique().sort_values()


def _longest_gap(days: pd.DatetimeIndex) -> int:
    return int(np.diff(days.to_numpy("M8[D]")).astype(np.int64).max(initial=0))

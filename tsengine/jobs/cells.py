"""Reading cells so that a bad one spoils its own series, and no other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.data.frames import Column, decoded, is_text
from tsengine.data.parse.numbers import bare, fits, is_numeric, to_numbers, written
from tsengine.data.parse.static import value_per_series
from tsengine.errors import InputError, option

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Faults:
    """The first thing that is wrong with each bad series."""

    bounds: Ints  # [N + 1], the rows of each series
    reasons: dict[int, str] = field(default_factory=dict)

    def note(self, series: Ints, reason: Callable[[int], str]) -> None:
        """`reason` is given a place in `series`."""
        for one, place in zip(*np.unique(series, return_index=True), strict=True):
            if one not in self.reasons:
                self.reasons[int(one)] = reason(int(place))

    def note_rows(self, rows: Ints, reason: Callable[[int], str]) -> None:
        """`reason` is given one of `rows`."""
        series = np.searchsorted(self.bounds, rows, side="right") - 1
        self.note(series, lambda place: reason(int(rows[place])))

    def sound(self) -> Bools:
        sound = np.ones(len(self.bounds) - 1, bool)
        sound[list(self.reasons)] = False
        return sound


def halving(
    read: Callable[[Ints], Outcome], places: Ints
) -> Iterator[tuple[Ints, Outcome | ValueError]]:
    """`read` of as many places at once as it takes, and its error for each one that it refuses."""
    if not len(places):
        return
    try:
        yield places, read(places)
    except ValueError as error:
        if len(places) == 1:
            yield places, error
        else:
            for half in np.array_split(places, 2):
                yield from halving(read, half)


def numbers(column: Column, name: str, decimal: str | None, faults: Faults) -> Floats:
    """NaN for what is missing."""
    column = decoded(column)
    if is_text(column):
        values = _parsed(column, name, decimal, faults)
    elif is_numeric(column) or pa.types.is_null(column.type):
        values = column.cast(pa.float64(), safe=False).to_numpy()
    else:
        raise InputError(f"column {name!r} holds {column.type}, not numbers")
    infinite = np.flatnonzero(np.isinf(values))
    faults.note_rows(infinite, lambda _: f"it has an infinite value in column {name!r}")
    return values


def _parsed(column: Column, name: str, decimal: str | None, faults: Faults) -> Floats:
    if decimal != ",":
        try:
            return np.asarray(column.cast(pa.float64()).to_numpy(), np.float64)
        except pa.ArrowInvalid:
            pass  # not all plain numbers
    coded = column.fill_null("").dictionary_encode().combine_chunks()
    cells, codes = coded.dictionary, coded.indices.to_numpy()
    possible = fits(bare(written(cells)), decimal or ".").fill_null(True)
    if decimal is None:  # nothing has told decimals from thousands
        possible = pc.and_not(possible, pc.match_substring(cells, ","))

    def read(places: Ints) -> Floats:
        return to_numbers(cells.take(places), name, decimal=decimal or ".")

    values, refused = np.full(len(cells), np.nan), np.ones(len(cells), bool)
    for places, outcome in halving(read, np.flatnonzero(possible)):
        if not isinstance(outcome, ValueError):
            values[places], refused[places] = outcome, False

    def reason(row: int) -> str:
        cell = column[row].as_py()
        advice = f": pass {option('decimal')} if the comma marks decimals" * (
            decimal is None and "," in cell
        )
        return f"it has {cell!r} in column {name!r}, which is not a finite number{advice}"

    faults.note_rows(np.flatnonzero(refused[codes]), reason)
    return np.asarray(values[codes])


def static_values(column: Column, name: str, faults: Faults) -> Column:
    count = len(faults.bounds) - 1
    values, odd = value_per_series(
        column, np.repeat(np.arange(count), np.diff(faults.bounds)), count
    )
    faults.note_rows(odd, lambda _: f"its static column {name!r} has several values")
    return values

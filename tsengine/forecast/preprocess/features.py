"""Known inputs, static columns and the calendar, encoded as channels beside the target."""

from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data import Panel
from tsengine.data.arrays import Floats, Ints
from tsengine.errors import InputError, option
from tsengine.forecast.preprocess.context_builder import History

_MAX_CATEGORIES = 16  # a static column's most frequent values are one-hot encoded
_MAX_Z_SCORE = 10  # a value far outside those that were seen would be extrapolated wildly


class Features(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each column's (mean, deviation) or categories. With `raw`, inputs are not standardised."""

    inputs: list[tuple[float, float]] = msgspec.field(default_factory=list)
    static: list[tuple[float, float]] = msgspec.field(default_factory=list)
    categories: list[list[str]] = msgspec.field(default_factory=list)
    calendar: int = 0  # channels
    raw: bool = False

    @classmethod
    def of(cls, panel: Panel, calendar: bool, raw: bool) -> Self:
        numbers, labels = _static_columns(panel)
        return cls(
            [_moments(column) for column in panel.inputs.T],
            [_moments(column) for column in numbers],
            [_most_frequent(column) for column in labels],
            panel.grid.calendar([0]).shape[-1] if calendar else 0,
            raw,
        )

    @property
    def count(self) -> int:
        return len(self.inputs) + len(self.static) + sum(map(len, self.categories)) + self.calendar

    def encode(
        self, history: History, series: Ints, origins: Ints, before: int, h: int
    ) -> NDArray[np.float32]:
        """[R, before + h, F]: the channels around each origin."""
        channels = np.empty((len(series), before + h, self.count), np.float32)
        if not self.count:
            return channels
        panel, positions = history.panel, origins[:, None] + np.arange(-before, h)
        parts = [self._known(history, series, positions), self._static(panel, series)[:, None]]
        if self.calendar:
            parts.append(panel.grid.calendar(positions))
        for part, end in zip(parts, np.cumsum([part.shape[2] for part in parts]), strict=True):
            channels[..., end - part.shape[2] : end] = part
        return channels

    def _known(self, history: History, series: Ints, positions: Ints) -> Floats:
        """Missing inputs are filled forward, or else with the mean."""
        panel, future = history.panel, history.future
        steps, last = positions - panel.starts[series, None], panel.lengths[series, None] - 1
        values = panel.inputs[panel.offsets[series, None] + np.clip(steps, 0, last)]
        if future is not None:
            rows, columns = np.nonzero(steps > last)
            ahead = (steps - last - 1)[rows, columns].clip(max=future.shape[1] - 1)
            values[rows, columns] = future[series[rows], ahead]
        latest = np.where(np.isnan(values), 0, np.arange(values.shape[1])[:, None])
        values = np.take_along_axis(values, np.maximum.accumulate(latest, axis=1), axis=1)
        if self.raw:
            return np.where(np.isnan(values), [mean for mean, _ in self.inputs], values)
        return _standardized(values, self.inputs)

    def _static(self, panel: Panel, series: Ints) -> Floats:
        numbers, labels = _static_columns(panel, series)
        if (len(numbers), len(labels)) != (len(self.static), len(self.categories)):
            raise InputError(
                f"a {option('static')} column changed between numbers and text since the fit"
            )
        columns = [_standardized(np.reshape(numbers, (len(numbers), len(series))).T, self.static)]
        for column, known in zip(labels, self.categories, strict=True):
            which = pc.index_in(column, pa.array(known, pa.string())).fill_null(-1).to_numpy()
            columns.append(which[:, None] == np.arange(len(known)))
        return np.concatenate(columns, axis=1)


def _static_columns(
    panel: Panel, series: Ints | None = None
) -> tuple[list[Floats], list[pa.Array]]:
    numbers, labels = [], []
    for whole in panel.static.columns:
        column = whole if series is None else whole.take(series)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            numbers.append(column.cast(pa.float64(), safe=False).to_numpy())
        else:
            labels.append(column.cast(pa.string()))
    return numbers, labels


def _moments(values: Floats) -> tuple[float, float]:
    """A constant column gets deviation 0, and is then always encoded as 0."""
    seen = values[np.isfinite(values)]
    if not len(seen):
        return 0.0, 0.0
    return float(seen.mean()), float(seen.std()) if np.ptp(seen) else 0.0


def _most_frequent(column: pa.Array) -> list[str]:
    counts = pc.value_counts(column.drop_null()).to_pylist()
    counts.sort(key=lambda entry: (-entry["counts"], entry["values"]))
    return [entry["values"] for entry in counts[:_MAX_CATEGORIES]]


def _standardized(values: Floats, moments: list[tuple[float, float]]) -> Floats:
    mean, std = np.reshape(moments, (-1, 2)).T
    scaled = np.nan_to_num((values - mean) / np.where(std > 0, std, np.inf))
    return np.asarray(scaled.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE))

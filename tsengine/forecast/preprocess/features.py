"""Known inputs, static columns and the calendar, encoded as channels beside the target."""

from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data import Panel
from tsengine.data.arrays import Floats, Ints, concatenate_ranges
from tsengine.errors import InputError, option
from tsengine.forecast.preprocess.channels import clipped, each_step
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.preprocess.events import Events
from tsengine.forecast.preprocess.timeline import Timeline

MAX_INPUT_CHANNELS = 128  # a row's regression grows with their cube
_MAX_CATEGORIES = 16  # a column's most frequent values are one-hot encoded
MAX_Z_SCORE = 10  # a value far outside those that were seen would be extrapolated wildly


class Features(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The channels: known inputs, events, past inputs, static columns, and the calendar.

    A number has its (mean, deviation), and a category a channel for each frequent value. As an
    input, it has another for all the rest. With `raw`, inputs are not standardised.
    """

    inputs: list[tuple[float, float]]  # for each channel of inputs, events and past inputs
    static: list[tuple[float, float]]
    categories: list[list[str]]
    calendar: int  # channels
    raw: bool
    input_codes: dict[int, list[float]] = {}  # of each column of the panel that is categorical
    past: int = 0  # channels
    ranges: list[tuple[float, float]] = []  # beyond which a network is not asked to extrapolate

    @classmethod
    def of(cls, panel: Panel, events: Events, calendar: bool, raw: bool) -> Self:
        table, (numbers, labels) = panel.table, _static_columns(panel)
        codes = {
            number: _most_frequent(pa.array(panel.inputs[:, number], from_pandas=True))
            for number, name in enumerate(table.input_cols)
            if name in table.categorical
        }
        past = range(len(table.inputs), len(table.input_cols))
        columns = _one_hot(panel.inputs, codes, range(len(table.inputs)))
        if events.names:
            positions = concatenate_ranges(panel.starts, panel.lengths)
            columns += list(events.indicators(panel.grid, positions).T.astype(float))
        known = len(columns)
        columns += _one_hot(panel.inputs, codes, past)
        if len(columns) > MAX_INPUT_CHANNELS:
            raise InputError(
                f"{option('inputs')}, with a column for each category and event, are limited to "
                f"{MAX_INPUT_CHANNELS} columns, got {len(columns):,}: keep those that matter most"
            )
        seen = [column[np.isfinite(column)] for column in columns]
        return cls(
            inputs=[_moments(column) for column in seen],
            ranges=[(float(x.min()), float(x.max())) if len(x) else (0.0, 0.0) for x in seen],
            static=[_moments(column) for column in numbers],
            categories=[_most_frequent(column) for column in labels],
            calendar=panel.grid.calendar([0]).shape[-1] if calendar else 0,
            raw=raw,
            input_codes=codes,
            past=len(columns) - known,
        )

    @property
    def known(self) -> int:
        """The first channels, whose values ahead are known."""
        return len(self.inputs) - self.past

    @property
    def count(self) -> int:
        return len(self.inputs) + len(self.static) + sum(map(len, self.categories)) + self.calendar

    def channels(self, columns: int) -> int:
        """How many the first of the panel's input columns have."""
        return columns + sum(len(codes) for n, codes in self.input_codes.items() if n < columns)

    def read(self, history: History, series: Ints, timeline: Timeline) -> Floats:
        """[R, before + h, K]: inputs, events and past inputs, in their own units.

        Missing ones are filled forward, or else with the mean. Past inputs end at the origin.
        """
        if not self.inputs:
            return np.empty((len(series), timeline.before + timeline.h, 0))
        panel, future, positions = history.panel, history.future, timeline.positions
        steps, last = positions - panel.starts[series, None], panel.lengths[series, None] - 1
        values = panel.inputs.take(panel.offsets[series, None] + np.clip(steps, 0, last), axis=0)
        known = len(panel.table.inputs)
        if future is not None:
            rows, later = np.nonzero(steps > last)
            ahead = (steps - last - 1)[rows, later].clip(max=future.shape[1] - 1)
            values[rows, later, :known] = future[series[rows], ahead]
        values[:, timeline.before :, known:] = np.nan
        if self.input_codes or timeline.events.names:
            columns = _one_hot(values, self.input_codes, range(known))
            columns += list(np.moveaxis(timeline.indicators(), 2, 0))
            columns += _one_hot(values, self.input_codes, range(known, values.shape[2]))
            values = np.moveaxis(np.stack(columns, dtype=float), 0, 2).copy()  # faster than axis=2
        if not (missing := np.isnan(values)).any():
            return np.asarray(values)
        latest = np.where(missing, 0, np.arange(values.shape[1])[:, None])
        values = np.take_along_axis(values, np.maximum.accumulate(latest, axis=1), axis=1)
        return np.where(np.isnan(values), [mean for mean, _ in self.inputs], values)

    def encode(
        self, inputs: Floats, panel: Panel, series: Ints, timeline: Timeline
    ) -> NDArray[np.float32]:
        """[R, before + h, F]: all channels, from the `inputs` that `read` gave."""
        channels = np.empty((*inputs.shape[:2], self.count), np.float32)
        if not self.count:
            return channels
        if not self.raw:
            inputs = clipped(inputs, *np.transpose(self.ranges)) if self.ranges else inputs
            inputs = _standardized(inputs, self.inputs)
        parts = [inputs, self._static(panel, series)[:, None]]
        if self.calendar:
            parts.append(panel.grid.calendar(timeline.positions))
        for part, end in zip(parts, np.cumsum([part.shape[2] for part in parts]), strict=True):
            channels[..., end - part.shape[2] : end] = part
        return channels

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


def _one_hot(values: Floats, codes: dict[int, list[float]], columns: range) -> list[Floats]:
    """The channels of these columns of `values` [..., C]. A missing category is none of them."""
    channels = []
    for number in columns:
        column = values[..., number]
        if number in codes:
            channels += [1.0 * (column == code) for code in codes[number]]
            channels.append(1.0 * ~(np.isnan(column) | np.isin(column, codes[number])))
        else:
            channels.append(column)
    return channels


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


def _most_frequent(column: pa.Array) -> list[Any]:
    counts = pc.value_counts(column.drop_null()).to_pylist()
    counts.sort(key=lambda entry: (-entry["counts"], entry["values"]))
    return [entry["values"] for entry in counts[:_MAX_CATEGORIES]]


def _standardized(values: Floats, moments: list[tuple[float, float]]) -> Floats:
    mean, std = np.reshape(moments, (-1, 2)).T
    scaled: Floats = values - each_step(mean, values)
    scaled /= each_step(np.where(std > 0, std, np.inf), values)
    scaled[np.isnan(scaled)] = 0
    return scaled.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=scaled)

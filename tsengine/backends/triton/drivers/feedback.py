"""From a chain's output to the next step of its window."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.triton.drivers import noise
from tsengine.backends.triton.drivers.views import View, load_step
from tsengine.backends.triton.language import Constant, Table, along_last, constant, device, publish
from tsengine.backends.triton.tile.slot import Slot
from tsengine.backends.triton.tile.tiling import Tile


class Series(NamedTuple):
    """The tensors of a `Rollout`. Any but the history may be None."""

    history: View
    length: tl.tensor  # of each series, unless there are offsets
    offsets: tl.tensor
    origins: View | None
    future: View | None
    low: View | None
    high: View | None
    noise: View | None
    seeds: tl.tensor
    paths: tl.tensor


class Sequences(NamedTuple):
    """For each lane."""

    row: tl.tensor
    start: tl.tensor  # the place of its series in the history
    length: tl.tensor
    origin: tl.tensor
    key: tl.tensor  # of its noise


@device
def locate(series: Series, row: tl.tensor, branch: tl.tensor) -> Sequences:
    if series.offsets is None:
        start, length = row * series.history.row, tl.full(row.shape, 0, tl.int64) + series.length
    else:
        first = tl.load(series.offsets + row)
        start, length = first * series.history.step, tl.load(series.offsets + row + 1) - first
    origin, key = length, row
    if series.origins is not None:
        place = row * series.origins.row + branch // series.paths * series.origins.column
        origin = tl.load(series.origins.data + place)
        origin = tl.where(origin < 0, origin + length, origin)
    if series.seeds is not None:
        key = noise.path_key(tl.load(series.seeds + row), origin, branch % series.paths)
    return Sequences(row, start, length, origin, key)


@constant
class Feedback(Constant):
    timeline: Slot  # the window, and then room for the steps that follow it
    targets: Table
    known: Table

    @property
    def holds_past(self) -> bool:
        return self.targets.size + self.known.size < self.timeline.width

    @device
    def append(self, tile: Tile, step: tl.tensor, forecast: tl.tensor, known: tl.tensor) -> None:
        """Writes a step of the timeline. Past-only channels keep their value."""
        if self.holds_past:
            self.timeline.write(tile, step, self.timeline.load(tile, step - 1))
        self.scatter(tile, step, self.targets, forecast)
        if self.known.size > 0:
            self.scatter(tile, step, self.known, known)

    @device
    def scatter(self, tile: Tile, step: tl.tensor, channels: Table, values: tl.tensor) -> None:
        rows = tl.arange(0, channels.padded)
        pointers = self.timeline.at(tile, step, channels.at(rows))
        publish(pointers, values, (rows < channels.size)[:, None])

    @device
    def choose(self, scores: tl.tensor, count: tl.constexpr) -> tl.tensor:
        """The best class: its number for one target, or one-hot for a target per class."""
        classes = tl.arange(0, scores.shape[0])[:, None]
        scores = tl.where(classes < count, scores, float("-inf"))
        best = tl.min(tl.where(scores == tl.max(scores, 0)[None, :], classes, count), 0)[None, :]
        chosen = best if self.targets.size == 1 else classes == best
        spoilt = tl.max((scores != scores).to(tl.int32), 0)[None, :] > 0
        return tl.where(spoilt, float("nan"), chosen.to(scores.dtype))

    @device
    def disturb(
        self, series: Series, lanes: Sequences, forecast: tl.tensor, step: tl.tensor
    ) -> tl.tensor:
        """Adds the noise, then applies the bounds. NaN passes both comparisons."""
        if series.noise is not None:
            draws = tl.cast(step, tl.int64) * self.targets.size + tl.arange(0, self.targets.padded)
            normal = noise.normal(lanes.key[None, :], draws[:, None], forecast.dtype)
            forecast += self.per_target(series.noise, lanes) * normal
        if series.low is not None:
            low = self.per_target(series.low, lanes)
            forecast = tl.where(forecast < low, low, forecast)
        if series.high is not None:
            high = self.per_target(series.high, lanes)
            forecast = tl.where(forecast > high, high, forecast)
        return forecast

    @device
    def per_target(self, view: View, lanes: Sequences) -> tl.tensor:
        return load_step(view, lanes.row * view.row, self.targets.padded, self.targets.size)

    @device
    def known_inputs(self, series: Series, lanes: Sequences, step: tl.tensor) -> tl.tensor:
        """From the history while it lasts, then from `future`."""
        time = lanes.origin + step
        beyond = (time >= lanes.length)[None, :]
        inputs = self.known_in(series.history, lanes.start + time * series.history.step, ~beyond)
        if series.future is not None:
            future, rows = series.future, tl.arange(0, self.known.padded)[:, None]
            starts = lanes.row * future.row + (time - lanes.length) * future.step
            pointers = along_last(future.data, starts[None, :] + rows * future.column)
            inputs = tl.load(pointers, beyond & (rows < self.known.size), inputs)
        return inputs

    @device
    def known_in(self, view: View, starts: tl.tensor, wanted: tl.tensor) -> tl.tensor:
        """The known channels of a step that has all the channels."""
        rows = tl.arange(0, self.known.padded)[:, None]
        pointers = along_last(view.data, starts[None, :] + self.known.at(rows) * view.column)
        return tl.load(pointers, wanted & (rows < self.known.size), 0.0)

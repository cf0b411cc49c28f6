"""From a graph's output to the next step of its window."""

from typing import NamedTuple, Self

import triton.language as tl

from tsengine.backends.triton.drivers.views import View, load_step
from tsengine.backends.triton.language import (
    Constant,
    IntList,
    coalesced,
    constant,
    device,
)
from tsengine.backends.triton.rollout import noise
from tsengine.backends.triton.tile import Slot, Tile
from tsengine.layers import Graph


class RolloutArgs(NamedTuple):
    """The tensors of a `RolloutCall`, under the same names. Any but the history may be None."""

    history: View
    length: tl.tensor  # of each series, unless there are offsets
    offsets: tl.tensor
    origins: View | None
    future: View | None
    future_length: tl.tensor
    low: View | None
    high: View | None
    noise: View | None
    seeds: tl.tensor
    paths: tl.tensor
    slots: tl.tensor  # the lanes that each forecast takes: one, except in a wavefront


class Forecasts(NamedTuple):
    """The forecast in each lane."""

    row: tl.tensor
    start: tl.tensor  # the offset of its series in the history
    length: tl.tensor
    origin: tl.tensor
    key: tl.tensor  # of its noise


@device
def locate(args: RolloutArgs, row: tl.tensor, branch: tl.tensor) -> Forecasts:
    if args.offsets is None:
        start, length = row * args.history.row, tl.full(row.shape, 0, tl.int64) + args.length
    else:
        first = tl.load(args.offsets + row)
        start, length = first * args.history.step, tl.load(args.offsets + row + 1) - first
    origin, key = length, row
    if args.origins is not None:
        offset = row * args.origins.row + branch // args.paths * args.origins.column
        origin = tl.load(args.origins.data + offset)
        origin = tl.where(origin < 0, origin + length, origin)
    if args.seeds is not None:
        key = noise.path_key(tl.load(args.seeds + row), origin, branch % args.paths)
    return Forecasts(row, start, length, origin, key)


@constant
class Feedback(Constant):
    window_buffer: Slot  # the window, and then space for the steps that follow it
    targets: IntList
    known: IntList
    future_steps: int  # how far past its window the graph reads the known channels

    @classmethod
    def of(cls, graph: Graph, window_buffer: Slot) -> Self:
        return cls(window_buffer, IntList(graph.targets), IntList(graph.known), graph.future_steps)

    @device
    def append(self, tile: Tile, step: tl.tensor, forecast: tl.tensor, known: tl.tensor) -> Tile:
        """Writes a step of the window buffer, and the `known` inputs `future_steps` after it.
        Past-only channels keep their value."""
        buffer: tl.constexpr = self.window_buffer
        if self.targets.size + self.known.size < buffer.width:
            kept = buffer.read(tile, step - 1)
            if self.future_steps > 0:
                is_known = self.known.contains(tl.arange(0, buffer.rows))[:, None]
                kept = tl.where(is_known, buffer.read(tile, step), kept)
            tile = buffer.write(tile, step, kept)
        tile = buffer.write_rows(tile, step, self.targets, forecast)
        if self.known.size > 0:
            tile = buffer.write_rows(tile, step + self.future_steps, self.known, known)
        return tile

    @device
    def choose_class(self, scores: tl.tensor, count: tl.constexpr) -> tl.tensor:
        """The best class: its number for one target, or one-hot for a target per class."""
        classes = tl.arange(0, scores.shape[0])[:, None]
        scores = tl.where(classes < count, scores, float("-inf"))
        best = tl.min(tl.where(scores == tl.max(scores, 0)[None, :], classes, count), 0)[None, :]
        chosen = best if self.targets.size == 1 else classes == best
        has_nan = tl.max((scores != scores).to(tl.int32), 0)[None, :] > 0
        return tl.where(has_nan, float("nan"), chosen.to(scores.dtype))

    @device
    def add_noise_and_clamp(
        self, args: RolloutArgs, lanes: Forecasts, forecast: tl.tensor, step: tl.tensor
    ) -> tl.tensor:
        """Adds the noise, then applies the bounds. NaN passes both comparisons."""
        if args.noise is not None:
            draws = tl.cast(step, tl.int64) * self.targets.size + tl.arange(0, self.targets.padded)
            normal = noise.normal(lanes.key[None, :], draws[:, None], forecast.dtype)
            forecast += self.per_target(args.noise, lanes) * normal
        if args.low is not None:
            low = self.per_target(args.low, lanes)
            forecast = tl.where(forecast < low, low, forecast)
        if args.high is not None:
            high = self.per_target(args.high, lanes)
            forecast = tl.where(forecast > high, high, forecast)
        return forecast

    @device
    def per_target(self, view: View, lanes: Forecasts) -> tl.tensor:
        return load_step(view, lanes.row * view.row, self.targets.size)

    @device
    def known_inputs(self, args: RolloutArgs, lanes: Forecasts, step: tl.tensor) -> tl.tensor:
        """From the history while it lasts, then from `future`. No forecast reads any past that."""
        time = lanes.origin + step
        beyond = (time >= lanes.length)[None, :]
        inputs = self.known_in(args.history, lanes.start + time * args.history.step, ~beyond)
        if args.future is not None:
            future, rows = args.future, tl.arange(0, self.known.padded)[:, None]
            starts = lanes.row * future.row + (time - lanes.length) * future.step
            pointers = coalesced(future.data, starts[None, :] + rows * future.column)
            given = beyond & (time - lanes.length < args.future_length)[None, :]
            inputs = tl.load(pointers, given & (rows < self.known.size), inputs)
        return inputs

    @device
    def known_in(self, view: View, starts: tl.tensor, wanted: tl.tensor) -> tl.tensor:
        """The known channels of a step that has all the channels."""
        rows = tl.arange(0, self.known.padded)[:, None]
        pointers = coalesced(view.data, starts[None, :] + self.known.at(rows) * view.column)
        return tl.load(pointers, wanted & (rows < self.known.size), 0.0)

"""The definition of a rollout, with every sequence as one row of a batch.

It is differentiable, and takes the forward function as an argument.
"""

from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor

from tsengine.backends.base import ForwardFunction, RolloutCall
from tsengine.backends.reference import noise
from tsengine.backends.reference.indexing import (
    flatten_series,
    replace_channels,
    select_channels,
    with_future,
)
from tsengine.layers import Graph

_MAX_CHUNK = 256  # steps of a history in one pass
_with_steps = lru_cache(maxsize=256)(Graph.with_window)


class Sequences:
    """One entry for each series, ensemble member, origin and path."""

    def __init__(self, call: RolloutCall) -> None:
        self.values, offsets = flatten_series(call.history, call.offsets)
        lengths = offsets.diff()
        origins = lengths[:, None] if call.origins is None else call.origins
        members = len(call.weights) if call.ensemble else 1
        counts = (len(lengths), members, origins.shape[1], call.path_count)
        axes = [torch.arange(count, device=lengths.device) for count in counts]
        self.series, member, slot, self.path = torch.cartesian_prod(*axes).unbind(1)
        self.start, self.length = offsets[self.series], lengths[self.series]
        origin = origins[self.series, slot]
        self.origin = torch.where(origin < 0, origin + self.length, origin)

        self.model: Tensor | None = None
        if call.ensemble:
            self.model = member
        elif len(call.weights) > 1:
            self.model = self.series if call.model_index is None else call.model_index[self.series]

    def history_from(self, time: Tensor, steps: int, rows: Tensor | slice = slice(None)) -> Tensor:
        """The `steps` values from `time` on."""
        ahead = torch.arange(steps, device=time.device)
        return self.values[(self.start + time)[rows, None] + ahead]


def roll_out(call: RolloutCall, forward: ForwardFunction) -> Tensor:
    sequences = Sequences(call)
    graph, targets = call.graph, list(call.graph.targets)
    window = sequences.history_from(sequences.origin - graph.window, graph.window)
    state = _read_history(call, sequences, forward) if call.carry and graph.state_size else None

    forecasts: list[Tensor] = []
    while len(forecasts) < call.steps:
        x = window
        if steps := range(len(forecasts), len(forecasts) + graph.future_steps):
            x = with_future(window, graph.known, known_inputs(call, sequences, steps))
        y, state = forward(graph, x, call.weights, sequences.model, state)
        ahead = _choose_class(y, len(targets)) if call.argmax else y
        ahead = ahead.reshape(len(y), -1, len(targets))
        for lead, forecast in enumerate(ahead.unbind(1)[: call.steps - len(forecasts)]):
            if lead and state is not None:  # a carried state sees every step
                state = forward(graph, window, call.weights, sequences.model, state)[1]
            step = len(forecasts)
            forecasts.append(_add_noise_and_clamp(call, sequences, forecast, step))
            newest = replace_channels(window[:, -1], targets, forecasts[-1])  # past-only ones stay
            if call.graph.known:
                known = known_inputs(call, sequences, range(step, step + 1))[:, 0]
                newest = replace_channels(newest, call.graph.known, known)
            window = torch.cat([window[:, 1:], newest[:, None]], dim=1)

    result = torch.stack(forecasts, dim=1)
    if call.quantiles:
        by_path = result.unflatten(0, (-1, call.path_count))
        result = torch.stack([by_path.quantile(level, dim=1) for level in call.quantiles], dim=1)
    return result.reshape(call.size)


def _read_history(call: RolloutCall, sequences: Sequences, forward: ForwardFunction) -> Tensor:
    """The state just before the newest value, which is the first window.

    Chunk sizes are powers of two, so that a few passes serve histories of many lengths.
    """
    state = sequences.values.new_zeros(len(sequences.origin), call.graph.state_size)
    done = torch.zeros_like(sequences.origin)
    for steps, rows in _chunks(call, sequences.origin - 1, done):
        x = sequences.history_from(done, steps, rows)
        model = None if sequences.model is None else sequences.model[rows]
        advanced = forward(_with_steps(call.graph, steps), x, call.weights, model, state[rows])[1]
        assert advanced is not None
        state = advanced if isinstance(rows, slice) else state.index_copy(0, rows, advanced)
        done[rows] += steps
    return state


def _chunks(
    call: RolloutCall, lengths: Tensor, done: Tensor
) -> Iterator[tuple[int, Tensor | slice]]:
    """How many steps to read next, and for which rows. Equal lengths need no value from a GPU."""
    same_length = call.offsets is None and call.origins is None
    longest = call.history.shape[1] - 1 if same_length else int(lengths.max())
    powers = [1 << bit for bit in reversed(range(_MAX_CHUNK.bit_length() - 1))]
    for steps in [_MAX_CHUNK] * (longest // _MAX_CHUNK) + powers:
        if not same_length:
            if len(rows := (lengths - done >= steps).nonzero()[:, 0]):
                yield steps, rows
        elif steps == _MAX_CHUNK or longest & steps:
            yield steps, slice(None)


def _choose_class(scores: Tensor, targets: int) -> Tensor:
    """The best class: its number for one target channel, or one-hot for a channel per class."""
    best = scores.argmax(dim=-1, keepdim=True)
    chosen = best if targets == 1 else best == torch.arange(targets, device=best.device)
    return chosen.to(scores.dtype).masked_fill(scores.isnan().any(-1, keepdim=True), torch.nan)


def _add_noise_and_clamp(
    call: RolloutCall, sequences: Sequences, forecast: Tensor, step: int
) -> Tensor:
    """Adds the noise, then applies the bounds."""
    series, targets = sequences.series, forecast.shape[1]
    if call.noise is not None and call.seeds is not None:
        key = noise.path_key(call.seeds[series], sequences.origin, sequences.path)
        draws = step * targets + torch.arange(targets, device=key.device)
        forecast = forecast + call.noise[series] * noise.normal(key[:, None], draws).to(forecast)
    if call.low is not None:
        forecast = forecast.clamp(min=call.low[series])
    if call.high is not None:
        forecast = forecast.clamp(max=call.high[series])
    return forecast


def known_inputs(call: RolloutCall, sequences: Sequences, steps: range) -> Tensor:
    """[sequences, steps, known]: from the history while it lasts, then from `future`."""
    ahead = torch.arange(steps.start, steps.stop, device=sequences.origin.device)
    time, length = sequences.origin[:, None] + ahead, sequences.length[:, None]
    rows = sequences.start[:, None] + torch.minimum(time, length - 1)
    inputs = select_channels(sequences.values[rows], call.graph.known)
    if call.future is None or call.future.shape[1] == 0:
        return inputs
    beyond = time - length
    future = call.future[sequences.series[:, None], beyond.clamp(min=0)]
    return torch.where((beyond < 0)[..., None], inputs, future)

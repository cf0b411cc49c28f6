"""The definition of a rollout, with every sequence as one row of a batch.

It is differentiable, and takes the pass through the chain as an argument.
"""

from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor

from tsengine.backends.base import Pass, Rollout
from tsengine.backends.reference import noise
from tsengine.backends.reference.channels import picked, placed
from tsengine.backends.reference.series import flatten_series
from tsengine.layers import Chain

_LONGEST_STRETCH = 256  # of a history, in one pass


class Sequences:
    """One entry for each series, ensemble member, origin and path."""

    def __init__(self, job: Rollout) -> None:
        self.values, offsets = flatten_series(job.history, job.offsets)
        lengths = offsets.diff()
        origins = lengths[:, None] if job.origins is None else job.origins
        members = len(job.weights) if job.ensemble else 1
        counts = (len(lengths), members, origins.shape[1], job.paths)
        self.series, member, slot, self.path = torch.cartesian_prod(
            *(torch.arange(count, device=lengths.device) for count in counts)
        ).unbind(1)
        self.start, self.length = offsets[self.series], lengths[self.series]
        origin = origins[self.series, slot]
        self.origin = torch.where(origin < 0, origin + self.length, origin)

        self.model: Tensor | None = None
        if job.ensemble:
            self.model = member
        elif len(job.weights) > 1:
            self.model = self.series if job.model_index is None else job.model_index[self.series]

    def at(self, time: Tensor) -> Tensor:
        """Each sequence's history at `time`, or at its end if that comes first."""
        return self.values[self.start + torch.minimum(time, self.length - 1)]

    def stretch(self, time: Tensor, steps: int, rows: Tensor | slice = slice(None)) -> Tensor:
        """The `steps` values from `time` on."""
        ahead = torch.arange(steps, device=time.device)
        return self.values[(self.start + time)[rows, None] + ahead]


def roll_out(job: Rollout, run: Pass) -> Tensor:
    sequences = Sequences(job)
    chain, targets = job.chain, list(job.chain.targets)
    window = sequences.stretch(sequences.origin - chain.input.steps, chain.input.steps)
    state = _read_history(job, sequences, run) if job.carry and chain.state_size else None

    forecasts: list[Tensor] = []
    while len(forecasts) < job.steps:
        y, state = run(chain, window, job.weights, sequences.model, state)
        ahead = _choose(y, len(targets)) if job.argmax else y.reshape(len(y), -1, len(targets))
        for lead, forecast in enumerate(ahead.unbind(1)[: job.steps - len(forecasts)]):
            if lead and state is not None:  # a carried state sees every step
                state = run(chain, window, job.weights, sequences.model, state)[1]
            step = len(forecasts)
            forecasts.append(_disturb(job, sequences, forecast, step))
            newest = placed(window[:, -1], targets, forecasts[-1])  # past-only channels hold
            if job.known:
                newest = placed(newest, job.known, _known_inputs(job, sequences, step))
            window = torch.cat([window[:, 1:], newest[:, None]], dim=1)

    result = torch.stack(forecasts, dim=1)
    if job.quantiles:
        by_path = result.unflatten(0, (-1, job.paths))
        result = torch.stack([by_path.quantile(level, dim=1) for level in job.quantiles], dim=1)
    return result.reshape(job.size)


def _read_history(job: Rollout, sequences: Sequences, run: Pass) -> Tensor:
    """The state just before the newest value, which is the first window.

    Stretches are powers of two, so that a few passes serve histories of many lengths.
    """
    state = sequences.values.new_zeros(len(sequences.origin), job.chain.state_size)
    done = torch.zeros_like(sequences.origin)
    for steps, rows in _stretches(job, sequences.origin - 1, done):
        x = sequences.stretch(done, steps, rows)
        model = None if sequences.model is None else sequences.model[rows]
        moved = run(_lengthened(job.chain, steps), x, job.weights, model, state[rows])[1]
        assert moved is not None
        state = moved if isinstance(rows, slice) else state.index_copy(0, rows, moved)
        done[rows] += steps
    return state


def _stretches(job: Rollout, wanted: Tensor, done: Tensor) -> Iterator[tuple[int, Tensor | slice]]:
    """How many steps to read next, and for which rows. If all are alike, no value is read."""
    alike = job.offsets is None and job.origins is None
    longest = job.history.shape[1] - 1 if alike else int(wanted.max())
    powers = [1 << bit for bit in reversed(range(_LONGEST_STRETCH.bit_length() - 1))]
    for steps in [_LONGEST_STRETCH] * (longest // _LONGEST_STRETCH) + powers:
        if not alike:
            if len(rows := (wanted - done >= steps).nonzero()[:, 0]):
                yield steps, rows
        elif steps == _LONGEST_STRETCH or longest & steps:
            yield steps, slice(None)


@lru_cache(maxsize=256)
def _lengthened(chain: Chain, steps: int) -> Chain:
    return Chain(steps, chain.input.width, [stage.layer for stage in chain.stages], chain.targets)


def _choose(scores: Tensor, targets: int) -> Tensor:
    """The best class: its number for one target channel, or one-hot for a channel per class."""
    best = scores.argmax(dim=-1, keepdim=True)
    chosen = best if targets == 1 else best == torch.arange(targets, device=best.device)
    return chosen.to(scores.dtype).masked_fill(scores.isnan().any(-1, keepdim=True), torch.nan)


def _disturb(job: Rollout, sequences: Sequences, forecast: Tensor, step: int) -> Tensor:
    """Adds the noise, then applies the bounds."""
    series, targets = sequences.series, forecast.shape[1]
    if job.noise is not None and job.seeds is not None:
        key = noise.path_key(job.seeds[series], sequences.origin, sequences.path)
        draws = step * targets + torch.arange(targets, device=key.device)
        forecast = forecast + job.noise[series] * noise.normal(key[:, None], draws).to(forecast)
    if job.low is not None:
        forecast = forecast.clamp(min=job.low[series])
    if job.high is not None:
        forecast = forecast.clamp(max=job.high[series])
    return forecast


def _known_inputs(job: Rollout, sequences: Sequences, step: int) -> Tensor:
    """From the history while it lasts, then from `future`."""
    time = sequences.origin + step
    inputs = picked(sequences.at(time), job.known)
    if job.future is None or job.future.shape[1] == 0:
        return inputs
    beyond = time - sequences.length
    return torch.where(
        (beyond < 0)[:, None], inputs, job.future[sequences.series, beyond.clamp(min=0)]
    )

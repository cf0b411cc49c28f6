"""The definition of a rollout, with every sequence as one row of a batch."""

import torch
from torch import Tensor

from tsengine.backends.base import Rollout
from tsengine.backends.reference import noise
from tsengine.backends.reference.layers import run_chain
from tsengine.backends.reference.series import flatten_series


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

        if len(job.weights) == 1:
            self.weights = job.weights
        elif job.ensemble:
            self.weights = job.weights[member]
        else:
            model = self.series if job.model_index is None else job.model_index[self.series]
            self.weights = job.weights[model]

    def at(self, time: Tensor) -> Tensor:
        """Each sequence's history at `time`, or at its end if that comes first."""
        return self.values[self.start + torch.minimum(time, self.length - 1)]


def roll_out(job: Rollout) -> Tensor:
    sequences = Sequences(job)
    chain, targets = job.chain, list(job.chain.targets)
    lags = range(chain.input.steps, 0, -1)
    window = torch.stack([sequences.at(sequences.origin - lag) for lag in lags], dim=1)
    state = _read_history(job, sequences) if job.carry else None

    forecasts: list[Tensor] = []
    while len(forecasts) < job.steps:
        y, final = run_chain(chain, window, sequences.weights, state)
        ahead = _choose(y, len(targets)) if job.argmax else y.reshape(len(y), -1, len(targets))
        for forecast in ahead.unbind(1)[: job.steps - len(forecasts)]:
            step = len(forecasts)
            forecasts.append(_disturb(job, sequences, forecast, step))
            newest = window[:, -1].clone()  # past-only channels keep their value
            newest[:, targets] = forecasts[-1]
            if job.known:
                newest[:, list(job.known)] = _known_inputs(job, sequences, step)
            window = torch.cat([window[:, 1:], newest[:, None]], dim=1)
            if job.carry and step + 1 < job.steps:
                state = final
                final = run_chain(chain, window, sequences.weights, state)[1]

    result = torch.stack(forecasts, dim=1)
    if job.quantiles:
        by_path = result.unflatten(0, (-1, job.paths))
        result = by_path.quantile(result.new_tensor(job.quantiles), dim=1).transpose(0, 1)
    return result


def _read_history(job: Rollout, sequences: Sequences) -> Tensor:
    """The state just before the newest value, which is the first window."""
    state = sequences.values.new_zeros(len(sequences.origin), job.chain.state_size)
    for time in torch.arange(int(sequences.origin.max()) - 1, device=state.device):
        moved = run_chain(job.chain, sequences.at(time)[:, None], sequences.weights, state)[1]
        state = torch.where((time < sequences.origin - 1)[:, None], moved, state)
    return state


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
    inputs = sequences.at(time)[:, list(job.known)]
    if job.future is not None:
        beyond = time >= sequences.length
        inputs[beyond] = job.future[sequences.series[beyond], (time - sequences.length)[beyond]]
    return inputs

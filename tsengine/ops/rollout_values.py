"""The checks of a rollout that read values."""

import torch
from torch import Tensor

from tsengine.backends import Rollout
from tsengine.errors import InputError
from tsengine.ops import checks, devices

_ORIGINS_AT_ONCE = 1 << 18  # are checked, which keeps the temporaries small


def check_values(job: Rollout) -> None:
    """Leaves the job's indices in range, and beside its history.

    Noise and bounds address no memory, so a GPU is not made to wait for their check.
    """
    job.model_index = checks.checked_models(job.model_index, job.weights)
    time = 1 if job.offsets is None else 0
    if job.carry and job.history.stride(time) == 0:  # or reading it might never end
        checks.check_memory("one series of history", job.history.shape[time:], job.history)
    if job.offsets is None and job.origins is None and not job.known:
        if job.history.shape[1] < (window := job.chain.input.steps):
            raise InputError(
                f"history has {job.history.shape[1]} values, shorter than the window of {window}"
            )
    else:
        if len({index.device for index in (job.offsets, job.origins) if index is not None}) > 1:
            _move_indices(job)
        _check_reach(job)
        _move_indices(job)
    if devices.on_host(job.history):
        check_noise_and_bounds(job.noise, job.low, job.high)


def by_series(values: Tensor, targets: int) -> Tensor:
    """To broadcast to [series, targets]. With one target, a vector has a value for each series."""
    return values[:, None] if values.dim() == 1 and targets == 1 else values


def check_noise_and_bounds(noise: Tensor | None, low: Tensor | None, high: Tensor | None) -> None:
    """Each broadcasts to [series, targets]."""
    if noise is not None and not _is_deviation(noise).all():
        raise InputError("noise is a standard deviation: it must be finite and not negative")
    bounded = low is not None or high is not None
    if bounded and (place := checks.first_true(~_in_order(low, high))) is not None:
        raise InputError(f"the bounds of series {place[0]} are NaN, or lower is above upper")


def refused_series(noise: Tensor | None, low: Tensor | None, high: Tensor | None) -> Tensor:
    """[series] or [1]: those that `check_noise_and_bounds` would refuse. One must be given."""
    if noise is None:
        valid = _in_order(low, high)
    else:
        valid = _as_matrix(_is_deviation(noise))
        valid = valid if low is None and high is None else valid & _in_order(low, high)
    return ~valid.all(1)


def _is_deviation(noise: Tensor) -> Tensor:
    return (noise >= 0) & noise.isfinite()


def _in_order(low: Tensor | None, high: Tensor | None) -> Tensor:
    ordered = (-torch.inf if low is None else low) <= (torch.inf if high is None else high)
    assert isinstance(ordered, Tensor)
    return _as_matrix(ordered)


def _as_matrix(values: Tensor) -> Tensor:
    return values if values.dim() == 2 else values.view(1, -1)


def _move_indices(job: Rollout) -> None:
    if job.offsets is not None:
        job.offsets = devices.to_device("offsets", job.offsets, job.history)
    if (origins := job.origins) is not None and origins.device != job.history.device:
        distinct = origins[:1] if origins.stride(0) == 0 else origins
        job.origins = devices.to_device("origins", distinct, job.history).expand(origins.shape)


def _check_reach(job: Rollout) -> None:
    """Every window lies inside its series, and the known inputs last to the final step."""
    if job.offsets is None:
        device = "cpu" if job.origins is None else job.origins.device
        lengths = torch.full((1, 1), job.history.shape[1], device=device)
    else:
        checks.check_ends(job.offsets, len(job.history))
        lengths = checks.ragged_lengths(job.offsets)[:, None]
    origins = lengths if job.origins is None else job.origins
    if origins.numel() == 0:
        return
    if job.offsets is None and origins.stride(0) == 0:  # all series are alike
        origins = origins[:1]
    lengths = lengths.expand(len(origins), 1)
    window, given = job.chain.input.steps, 0 if job.future is None else job.future.shape[1]
    if devices.capturing(origins):
        seen = torch.where(origins < 0, origins + lengths, origins)
        inside = (seen >= window) & (seen <= lengths)
        devices.assert_on_replay(inside, "a forecast's window does not lie within its series")
        if job.known:
            lasts = seen - lengths <= given - job.steps
            devices.assert_on_replay(lasts, "future does not last to the final step")
        return
    rows = max(1, _ORIGINS_AT_ONCE // origins.shape[1])
    latest = max(
        _check_origins(origins[first : first + rows], lengths[first : first + rows], first, window)
        for first in range(0, len(origins), rows)
    )
    if job.known and given < latest + job.steps:
        raise InputError(
            f"future must give the known inputs for {latest + job.steps} steps past the history, "
            f"got {given}"
        )


def _check_origins(origins: Tensor, lengths: Tensor, first_series: int, window: int) -> int:
    """Returns the latest of them, counted from its series' end."""
    seen = torch.where(origins < 0, origins + lengths, origins)
    if (place := checks.first_true((seen < window) | (seen > lengths))) is not None:
        length, history = int(lengths[place[0]]), max(0, int(seen[place]))
        short = f"with a history of {history} values, shorter than the window of {window}"
        raise InputError(
            f"series {first_series + place[0]} has {length} values, and would be forecast from "
            f"origin {origins[place]}, {'past its end' if history > length else short}"
        )
    return int((seen - lengths).max())

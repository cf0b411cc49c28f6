"""The checks of a rollout that read values."""

from typing import Any

import torch
from torch import Tensor

from tsengine.backends.base import RolloutCall
from tsengine.errors import InputError
from tsengine.ops import checks, devices

_ORIGINS_PER_CHUNK = 1 << 18  # keeps the check's temporaries small


def check_values(call: RolloutCall) -> None:
    """Checks that the indices are in range, and moves them to the history's device.

    Noise and bounds address no memory, so on a GPU they are not checked here: that would sync.
    """
    call.model_index = checks.checked_model_index(call.model_index, call.weights)
    time = 1 if call.offsets is None else 0
    if call.carry and call.history.stride(time) == 0:  # or reading it might never end
        checks.check_memory("one series of history", call.history.shape[time:], call.history)
    if call.offsets is None and call.origins is None:
        if (length := call.history.shape[1]) < (window := call.graph.window):
            raise InputError(
                f"history has {length} values, shorter than the window of {window}; "
                "its axes are series and then time"
            )
        if call.graph.known:
            _check_future_lasts(call, 0)
    else:
        if len({index.device for index in (call.offsets, call.origins) if index is not None}) > 1:
            _move_indices(call)
        _check_windows_fit(call)
        _move_indices(call)
    if not (call.noise is call.low is call.high is None) and devices.on_host(call.history):
        check_noise_and_bounds(call.noise, call.low, call.high)


def by_series(values: Tensor, targets: int) -> Tensor:
    """To broadcast to [series, targets]. With one target, a vector has a value for each series."""
    return values[:, None] if values.dim() == 1 and targets == 1 else values


def check_noise_and_bounds(noise: Tensor | None, low: Tensor | None, high: Tensor | None) -> None:
    """Each broadcasts to [series, targets]."""
    if noise is not None and not _is_valid_noise(noise).all():
        raise InputError("noise is a standard deviation: it must be finite and not negative")
    ordered = _in_order(low, high)
    if ordered is not True and not ordered.all():
        series = int((~torch.atleast_2d(ordered)).any(1).byte().argmax())
        raise InputError(f"the bounds of series {series} are NaN, or lower is above upper")


def invalid_series(noise: Tensor | None, low: Tensor | None, high: Tensor | None) -> Tensor:
    """[series] or [1]: those that `check_noise_and_bounds` would reject. One must be given."""
    valid = _in_order(low, high) & (noise is None or _is_valid_noise(noise))
    matrix: Tensor = torch.atleast_2d(valid)
    return ~matrix.all(1)


def _is_valid_noise(noise: Tensor) -> Tensor:
    return (noise >= 0) & (noise < torch.inf)


def _in_order(low: Tensor | None, high: Tensor | None) -> Any:
    """A tensor, or just True without either bound."""
    return (-torch.inf if low is None else low) <= (torch.inf if high is None else high)


def _move_indices(call: RolloutCall) -> None:
    if call.offsets is not None:
        call.offsets = devices.to_device("offsets", call.offsets, call.history)
    if (origins := call.origins) is not None and origins.device != call.history.device:
        distinct = origins[:1] if origins.stride(0) == 0 else origins
        call.origins = devices.to_device("origins", distinct, call.history).expand(origins.shape)


def _check_windows_fit(call: RolloutCall) -> None:
    """Every window lies inside its series, and the known inputs last to the final step."""
    if call.offsets is None:
        device = "cpu" if call.origins is None else call.origins.device
        lengths = torch.full((1, 1), call.history.shape[1], device=device)
    else:
        checks.check_offset_ends(call.offsets, len(call.history))
        lengths = checks.ragged_lengths(call.offsets)[:, None]
    origins = lengths if call.origins is None else call.origins
    if origins.numel() == 0:
        return
    if call.offsets is None and origins.stride(0) == 0:  # all series have the same
        origins = origins[:1]
    lengths = lengths.expand(len(origins), 1)
    window = call.graph.window
    if devices.capturing(origins):
        absolute = torch.where(origins < 0, origins + lengths, origins)
        inside = (absolute >= window) & (absolute <= lengths)
        devices.assert_on_replay(inside, "a forecast's window does not lie within its series")
        if call.graph.known:
            given, needed = _future_steps(call)
            lasts = absolute - lengths <= given - needed
            devices.assert_on_replay(lasts, "future does not last to the final step")
        return
    rows = max(1, _ORIGINS_PER_CHUNK // origins.shape[1])
    latest = max(
        _check_origins(origins[first : first + rows], lengths[first : first + rows], first, window)
        for first in range(0, len(origins), rows)
    )
    if call.graph.known:
        _check_future_lasts(call, latest)


def _future_steps(call: RolloutCall) -> tuple[int, int]:
    """The steps of known inputs that are given past the history, and needed past an origin."""
    last_pass = max(0, call.steps - 1) // call.advance * call.advance
    needed = call.steps and max(call.steps, last_pass + call.graph.future_steps)
    return 0 if call.future is None else call.future.shape[1], needed


def _check_future_lasts(call: RolloutCall, latest_origin: int) -> None:
    given, needed = _future_steps(call)
    if given < latest_origin + needed:
        raise InputError(
            f"future must give the known inputs for {latest_origin + needed} steps past the "
            f"history, got {given}"
        )


def _check_origins(origins: Tensor, lengths: Tensor, first_series: int, window: int) -> int:
    """Returns the latest of them, counted from its series' end."""
    absolute = torch.where(origins < 0, origins + lengths, origins)
    if (found := checks.first_true((absolute < window) | (absolute > lengths))) is not None:
        length, history = int(lengths[found[0]]), max(0, int(absolute[found]))
        short = f"with a history of {history} values, shorter than the window of {window}"
        raise InputError(
            f"series {first_series + found[0]} has {length} values, and would be forecast from "
            f"origin {origins[found]}, {'past its end' if history > length else short}"
        )
    return int((absolute - lengths).max())

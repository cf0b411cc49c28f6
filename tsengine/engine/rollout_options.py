"""Converts the options of `tsengine.rollout` to the op's optional tensors."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from tsengine.backends.base import RolloutCall
from tsengine.backends.torch_private import can_skip_dispatcher
from tsengine.engine.arrays import Array
from tsengine.engine.network import Network
from tsengine.engine.offload import rollout_on
from tsengine.engine.seeds import seeds_for
from tsengine.engine.transfers import Device, resolve_device
from tsengine.errors import InputError
from tsengine.ops import devices, rollout_value_checks
from tsengine.ops import rollout as op
from tsengine.ops.checks import Indices, as_integers, check_integers

Values = Array | float | Sequence[float]


class Options(NamedTuple):
    """As the user gave them."""

    offsets: Indices | None = None
    origins: Indices | None = None
    model_index: Indices | None = None
    future: Array | None = None
    bounds: tuple[Values | None, Values | None] | None = None
    paths: int | None = None
    noise: Values | None = None
    quantiles: Sequence[float] | None = None
    seed: int | Indices = 0
    device: Device | None = None


NO_OPTIONS = Options()


def run_with_options(
    network: Network,
    history: Tensor,
    weights: Tensor,
    mode: op.Mode,
    options: Options,
    future: Tensor | None,
    out: Tensor | None,
) -> Tensor:
    """`future` is that of the options, converted like the history."""
    offsets, origins, model_index, _, bounds, paths, noise, quantiles, seed, device = options
    check_integers(steps=mode[1])
    if paths is not None:
        check_integers(paths=paths)
    if bounds is not None and not (isinstance(bounds, (tuple, list)) and len(bounds) == 2):
        raise InputError(f"bounds must be a pair (lower, upper), got {bounds!r}")
    if isinstance(quantiles, Real):
        raise TypeError(f"quantiles must be a sequence of levels, such as [{quantiles}]")

    given: list[Tensor | None] = [None] * 3  # noise, and the lower and upper bounds
    moved = given.copy()
    for position, values in enumerate((noise, *(bounds or ()))):
        if values is not None:
            dtype = torch.promote_types(history.dtype, torch.float32)
            given[position] = tensor = devices.as_tensor(values, dtype)
            moved[position] = devices.to_device("noise or a bound", tensor, history)
    starts, seeds = as_integers(offsets), None
    if paths is not None:
        count = sum(history.shape[:1]) if starts is None else max(0, starts.numel() - 1)
        seeds = seeds_for(seed, count, history)
    optional = {
        "offsets": starts,
        "origins": as_integers(origins),
        "model_index": as_integers(model_index),
        "future": future,
        "noise": moved[0],
        "low": moved[1],
        "high": moved[2],
        "paths": paths,
        "seeds": seeds,
        "quantiles": None if quantiles is None else [float(level) for level in quantiles],
        "local": network.local,
    }
    # By position, as the dispatcher takes microseconds to match keywords.
    arguments: list[Any] = [history, weights, *mode]
    arguments += [optional[name] for name in op.ARGUMENTS[len(arguments) :]]
    if device is None:
        forecasts = _call_op(arguments, out)
    else:
        forecasts = rollout_on(resolve_device(device), *arguments)
    if devices.on_host(history) or all(values is None for values in given):
        return forecasts
    return _check_without_sync(forecasts, given, moved, len(network.architecture.graph.targets))


def _call_op(arguments: list[Any], out: Tensor | None) -> Tensor:
    tensors = [one for one in (*arguments, out) if one is not None and isinstance(one, Tensor)]
    if not can_skip_dispatcher(*tensors):
        return cast(Tensor, op.rollout(*arguments))
    call = RolloutCall(*arguments)
    call.steps, call.paths = int(call.steps), call.paths and int(call.paths)  # NumPy's would wrap
    return op.run(call, out)


def _check_without_sync(
    forecasts: Tensor, given: list[Tensor | None], moved: list[Tensor | None], targets: int
) -> Tensor:
    """Noise and bounds from the host are checked there. If any was given on the device, a series
    for which they are invalid gets NaN."""
    readable = not devices.is_traced(forecasts) and all(
        values is None or devices.on_host(values) for values in given
    )
    shaped = [
        None if values is None else rollout_value_checks.by_series(values, targets)
        for values in (given if readable else moved)
    ]
    if readable:
        rollout_value_checks.check_noise_and_bounds(*shaped)
        return forecasts
    invalid = rollout_value_checks.invalid_series(*shaped)
    return forecasts.masked_fill_(invalid.view(-1, *[1] * (forecasts.dim() - 1)), torch.nan)

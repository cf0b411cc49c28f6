"""`tsengine.rollout`, which converts its options to the op's arguments."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any, Literal, TypeVar, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

from tsengine.backends.base import RolloutCall
from tsengine.backends.torch_private import can_skip_dispatcher
from tsengine.engine.arrays import Array, as_tensor, is_single_series, newest_steps
from tsengine.engine.network import Network, SupportsToNetwork, as_network
from tsengine.engine.offload import rollout_on
from tsengine.engine.out import as_target, copy_into
from tsengine.engine.precision import FLOAT64, needs_float64
from tsengine.engine.seeds import seeds_for
from tsengine.engine.transfers import CPU, Device, check_on_host, resolve_device
from tsengine.errors import InputError, check_choice
from tsengine.ops import devices, rollout_value_checks
from tsengine.ops import rollout as op
from tsengine.ops.checks import Indices, as_integers, check_integers

Values = Array | float | Sequence[float]
Series = TypeVar("Series", Tensor, NDArray[Any])


def rollout(
    network: Network | SupportsToNetwork,
    history: Series,
    steps: int,
    *,
    state: Literal["window", "carry"] | None = None,
    offsets: Indices | None = None,
    origins: Indices | None = None,
    model_index: Indices | None = None,
    ensemble: bool = False,
    future: Array | None = None,
    paths: int | None = None,
    noise: Values | None = None,
    seed: int | Indices = 0,
    quantiles: Sequence[float] | None = None,
    bounds: tuple[Values | None, Values | None] | None = None,
    feedback: Literal["value", "argmax"] = "value",
    device: Device | None = None,
    out: Series | None = None,
) -> Series:
    """Forecasts `steps` ahead, feeding each forecast back in.

    History of [N, T] gives [N, steps], and [N, T, C] gives [N, steps, targets]. Ensemble members,
    origins, and paths or quantiles each add an axis before the steps, in that order. A single
    series may leave out the first axis, here and in `future`. A NumPy array gives a NumPy array.
    The result has the network's dtype, unless float32 would round away the changes in a series of
    large values on the host. Such a series runs in float64, and the result is then float64.

    Args:
        state: "window" slides the window and starts a recurrent state from zero at each step.
            "carry" reads the whole history once and carries the state on. The default is
            "window", but a network with an output at each step must be told.
        offsets: For ragged series, laid end to end in `history`: where each starts, then the total.
        origins: [origins] or [N, origins]. Origin t forecasts from `history[:t]`.
        model_index: The row of weights for each series.
        ensemble: Runs every model on every series.
        future: [N, steps, known channels]. Row k holds the known inputs k steps past the history,
            which is forecast k's time. An earlier origin reads the history's own first.
        paths: How many sample paths to draw.
        noise: The standard deviation of the normal one-step error added before feedback.
        seed: A number, or one for each series so that its paths do not depend on its row.
        quantiles: Levels in [0, 1] to return in place of the paths.
        bounds: (lower, upper), applied before feedback; either may be None.
        feedback: "argmax" takes the output as class scores, and feeds back the best class.
        device: Where to run, such as "cuda", for a history on the host. Its series stream through
            a GPU in chunks. The result is on the host, and has no gradient.
        out: A tensor or an array of the result's shape, to be filled and returned. That spares a
            large result its page faults. It has no gradient.

    >>> import torch, tsengine as te
    >>> network = te.Network(7, [te.layers.RNN(8), te.layers.Last(), te.layers.Dense(1)])
    >>> te.rollout(network, torch.randn(100, 50), 14).shape
    torch.Size([100, 14])
    """
    network = as_network(network, shares_gradients=True)
    weights: Tensor = network.weights
    architecture = network.architecture
    is_tensor = isinstance(history, Tensor)
    if (out is not None or not is_tensor) and torch.is_grad_enabled():
        weights = weights.detach()
    if device is None and not is_tensor and weights.is_cuda:
        device = weights.device
    like: Tensor = weights
    if device is not None:
        check_on_host("history", history)
        like = weights.new_empty(0, device=CPU)
    values: Array = history
    is_copied = device is not None or not is_tensor or history.dtype is not weights.dtype
    # Only what is read is converted or sent. A path's draws depend on the length.
    if is_copied and state != "carry" and offsets is origins is paths is None:
        values = newest_steps(history, architecture.window, architecture.channels)
    series = as_tensor("history", values, like)
    future = None if future is None else as_tensor("future", future, like)
    target = None if out is None else as_target(out)
    if single := offsets is None and is_single_series(series, architecture.channels):
        series, future = series[None], None if future is None else future[None]
        target = None if target is None else target[None]
    if state is not None or feedback != "value":
        check_choice("state", state, ("window", "carry", None))
        check_choice("feedback", feedback, ("value", "argmax"))
    if state is None and not architecture.graph.output.flat:
        raise InputError(
            "this network has an output at each step, so say how to roll it out: state='carry' "
            "reads the whole history, and state='window' resets the state for each window. Both "
            "take only its last step: if its steps are a multi-step forecast, end it with Flatten()"
        )

    carry, argmax = state == "carry", feedback == "argmax"
    leading: tuple[Any, ...]
    leading = (series, weights, architecture.spec, steps, carry, bool(ensemble), argmax)
    options = (offsets, origins, model_index, future, bounds, paths, noise, quantiles)
    plain = offsets is origins is model_index is future is bounds is None
    plain = plain and paths is noise is quantiles is device is None and type(steps) is int
    forecasts: Tensor
    touched = (series, weights) if target is None else (series, weights, target)
    if plain and can_skip_dispatcher(*touched):
        forecasts = op.run_plain(*leading, network.local, target)
    elif plain and not network.local:
        forecasts = op.rollout(*leading)
    else:
        forecasts = _with_options(network, device, target, leading, seed, *options)
    if is_copied and not argmax:
        coarse = needs_float64(history, series, as_integers(offsets), architecture)
        if coarse is not None:
            series = as_tensor("history", values, FLOAT64).reshape(series.shape)
            leading = (series, weights.double(), *leading[2:])
            known = None if future is None else future.double()
            options = (offsets, origins, model_index, known, bounds, paths, noise, quantiles)
            exact = _with_options(network, device, None, leading, seed, *options)
            forecasts = torch.where(coarse.view(-1, *[1] * (exact.ndim - 1)), exact, forecasts)
    if out is None:
        forecasts = forecasts[0] if single else forecasts
        return forecasts if isinstance(history, Tensor) else forecasts.numpy(force=True)
    if forecasts is target:
        torch.autograd.graph.increment_version(target)
    else:
        copy_into(out, forecasts[0] if single else forecasts)
    return out


def _call_op(out: Tensor | None, *arguments: Any) -> Tensor:
    tensors = [one for one in (*arguments, out) if one is not None and isinstance(one, Tensor)]
    if not can_skip_dispatcher(*tensors):
        return cast(Tensor, op.rollout(*arguments))
    call = RolloutCall(*arguments)
    call.steps, call.paths = int(call.steps), call.paths and int(call.paths)  # not NumPy's
    return op.run(call, out)


def _with_options(
    network: Network,
    device: Device | None,
    out: Tensor | None,
    leading: tuple[Any, ...],
    seed: int | Indices,
    offsets: Indices | None,
    origins: Indices | None,
    model_index: Indices | None,
    future: Tensor | None,
    bounds: tuple[Values | None, Values | None] | None,
    paths: int | None,
    noise: Values | None,
    quantiles: Sequence[float] | None,
) -> Tensor:
    """Calls the op, whose first arguments are `leading`."""
    run = partial(_call_op, out) if device is None else partial(rollout_on, resolve_device(device))
    history, _, _, steps, *_ = leading
    check_integers(steps=steps)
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
    trailing = [optional[name] for name in op.ARGUMENTS[len(leading) :]]
    forecasts = run(*leading, *trailing)
    if devices.on_host(history) or all(values is None for values in given):
        return forecasts
    return _check_without_sync(forecasts, given, moved, len(network.architecture.graph.targets))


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

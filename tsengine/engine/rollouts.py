"""`tsengine.rollout`, which takes data as users hold it."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar, cast

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.compiler import is_exporting

from tsengine.backends.torch_private import can_skip_dispatcher, parameter_of
from tsengine.engine.arrays import Array, as_tensor, is_batch_like, is_single_series, newest_steps
from tsengine.engine.network import Network, SupportsToNetwork, as_network
from tsengine.engine.out import as_target, copy_into
from tsengine.engine.precision import FLOAT64, needs_float64
from tsengine.engine.rollout_options import NO_OPTIONS, Options, Values, run_with_options
from tsengine.engine.transfers import CPU, Device, check_on_host
from tsengine.errors import InputError, check_choice
from tsengine.ops import rollout as op
from tsengine.ops.checks import Indices, as_integers
from tsengine.ops.rollout import Mode

Series = TypeVar("Series", Tensor, NDArray[Any])
_STATES, _FEEDBACKS = ("window", "carry", None), ("value", "argmax")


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
    if not isinstance(network, Network):
        network = as_network(network, shares_gradients=True)
    weights, architecture = parameter_of(network, "weights"), network.architecture
    if state not in _STATES or feedback not in _FEEDBACKS:
        check_choice("state", state, _STATES)
        check_choice("feedback", feedback, _FEEDBACKS)
    if state is None and not architecture.graph.output.flat:
        raise InputError(
            "this network has an output at each step, so say how to roll it out: state='carry' "
            "reads the whole history, and state='window' resets the state for each window. Both "
            "take only its last step: if its steps are a multi-step forecast, end it with Flatten()"
        )
    mode = architecture.spec, steps, state == "carry", bool(ensemble), feedback == "argmax"
    options = None
    if not (
        offsets is origins is model_index is future is bounds is None
        and paths is noise is quantiles is device is None
        and type(steps) is int
    ):
        given = offsets, origins, model_index, future, bounds, paths, noise, quantiles
        options = Options(*given, seed, device)
    elif out is None and is_batch_like(history, weights, architecture.channels):
        return _run(network, history, weights, mode)  # type: ignore[arg-type, return-value]
    return cast(Series, _convert_and_run(network, history, weights, mode, options, out))


def _convert_and_run(
    network: Network,
    history: Array,
    weights: Tensor,
    mode: Mode,
    options: Options | None,
    out: Array | None,
) -> Array:
    """Turns the user's arrays into the op's tensors, and its result back."""
    architecture, (_, _, carry, _, argmax) = network.architecture, mode
    is_tensor = isinstance(history, Tensor)
    if (out is not None or not is_tensor) and torch.is_grad_enabled():
        weights = weights.detach()
    given = options or NO_OPTIONS
    if given.device is None and not is_tensor and weights.is_cuda:
        options = given = given._replace(device=weights.device)
    like = weights
    if given.device is not None:
        check_on_host("history", history)
        like = weights.new_empty(0, device=CPU)
    values = history
    is_copied = like is not weights or not is_tensor or history.dtype is not weights.dtype
    # Only what is read is converted or sent. A path's draws depend on the length.
    reads_newest = not carry and given.offsets is given.origins is None and given.paths is None
    if is_copied and reads_newest and not is_exporting():  # a slice would constrain the length
        values = newest_steps(history, architecture.window, architecture.channels)
    series = as_tensor("history", values, like)
    target = None if out is None else as_target(out)
    if single := given.offsets is None and is_single_series(series, architecture.channels):
        series, target = series[None], None if target is None else target[None]
    future = None
    if given.future is not None:
        future = as_tensor("future", given.future, like)
        future = future[None] if single else future

    forecasts = _run(network, series, weights, mode, options, future, target)
    if is_copied and not argmax:
        coarse = needs_float64(history, series, as_integers(given.offsets), architecture)
        if coarse is not None:
            series = as_tensor("history", values, FLOAT64).reshape(series.shape)
            future = None if future is None else future.double()
            exact = _run(network, series, weights.double(), mode, options, future)
            forecasts = torch.where(coarse.view(-1, *[1] * (exact.ndim - 1)), exact, forecasts)

    if out is None:
        forecasts = forecasts[0] if single else forecasts
        return forecasts if is_tensor else forecasts.numpy(force=True)
    if forecasts is target:
        torch.autograd.graph.increment_version(target)
    else:
        copy_into(out, forecasts[0] if single else forecasts)
    return out


def _run(
    network: Network,
    history: Tensor,
    weights: Tensor,
    mode: Mode,
    options: Options | None = None,
    future: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The result may be `out`."""
    if options is None:
        tensors = (history, weights) if out is None else (history, weights, out)
        if can_skip_dispatcher(*tensors):
            return op.run_plain(history, weights, mode, network.local, out)
        if not network.local:
            return cast(Tensor, op.rollout(history, weights, *mode))
    return run_with_options(network, history, weights, mode, options or NO_OPTIONS, future, out)

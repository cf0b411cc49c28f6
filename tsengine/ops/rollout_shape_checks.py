"""The checks of a rollout's shapes and types. They read no values, so they run on fake tensors."""

from functools import lru_cache

from torch import Tensor

from tsengine.backends.base import RolloutCall
from tsengine.errors import InputError
from tsengine.layers import Graph, Normalize
from tsengine.layers.architecture import parse
from tsengine.ops import checks
from tsengine.ops.rollout_value_checks import by_series

MAX_PATHS = 1 << 24


def check_shapes(call: RolloutCall) -> RolloutCall:
    """In place: expands each argument to its full shape, and sets `graph` and `size`."""
    history, weights = call.history, call.weights
    call.graph = graph = _step_graph(call.spec, call.carry, call.argmax)
    checks.check_weights(weights, graph.parameter_count, "history", history)
    checks.check_at_least("steps", call.steps, 0)
    count, channels = checks.count_series("history", history, call.offsets, or_host=True)
    if (1 if channels is None else channels) != graph.input.width:
        raise InputError(
            f"the network reads {graph.input.width} channel(s), which come last in history; "
            f"got shape {list(history.shape)}"
        )

    size = [count]
    if not call.ensemble:
        checks.check_model_index(call.model_index, weights.shape[0], count, weights)
    elif call.model_index is None:
        size.append(weights.shape[0])
    else:
        raise InputError("ensemble=True runs every model on every series: leave out model_index")
    if (origins := call.origins) is not None:
        checks.check_indices("origins", origins, history, or_host=True)
        checks.check_shape("origins", origins, *(count,) * (origins.dim() > 1), "origins")
        call.origins = origins.expand(count, origins.shape[-1])
        size.append(origins.shape[-1])
    if call.future is not None:
        call.future = _future_rows(call, call.future, count)
    if call.low is not None:
        call.low = _per_target(call, "the lower bound", call.low, count)
    if call.high is not None:
        call.high = _per_target(call, "the upper bound", call.high, count)
    if call.paths is not None:
        size.append(_check_sampling(call, call.paths, count))
    elif call.noise is not None or call.seeds is not None or call.quantiles is not None:
        raise InputError("noise and quantiles apply to sample paths: give paths= too")
    call.size = (*size, call.steps) if channels is None else (*size, call.steps, len(graph.targets))
    return call


@lru_cache(maxsize=256)
def _step_graph(spec: str, carry: bool, argmax: bool) -> Graph:
    architecture = parse(spec)
    architecture.require_roles()
    graph = architecture.carry_graph if carry else architecture.window_graph
    check_head(graph, argmax)
    return graph


def check_head(graph: Graph, argmax: bool) -> None:
    """The graph's output can be fed back."""
    outputs, targets = graph.output.width, len(graph.targets)
    if argmax and (outputs < 2 or targets not in (1, outputs)):
        raise InputError(
            "feedback='argmax' needs two or more class scores, and one target channel or one for "
            f"each class; the network has {outputs} output(s) and {targets} target(s)"
        )
    for layer in graph.open_scalings:
        if isinstance(layer, Normalize) and not argmax:
            raise InputError(
                "the network's forecasts are still normalised, so they cannot be fed back into "
                "its window: end it with Denormalize()"
            )
    if not argmax and outputs % targets:
        raise InputError(
            f"the network's {outputs} outputs are not whole steps of {targets} targets"
        )


def _future_rows(call: RolloutCall, future: Tensor, count: int) -> Tensor:
    if not call.graph.known:
        raise InputError("future was given, but no channel of the network has the role 'future'")
    checks.check_same_type("future", future, "history", call.history)
    rows = future[..., None] if future.dim() == 2 and len(call.graph.known) == 1 else future
    checks.check_shape("future", rows, count, "steps", len(call.graph.known))
    return rows


def _per_target(call: RolloutCall, name: str, values: Tensor, count: int) -> Tensor:
    """`values` as [series, targets]."""
    checks.check_same_type(name, values, "history", call.history)
    size = (count, len(call.graph.targets))
    shaped = by_series(values, size[1])
    pairs = zip(reversed(shaped.shape), reversed(size), strict=False)
    if shaped.dim() > 2 or any(given != 1 and given != wanted for given, wanted in pairs):
        raise InputError(
            f"{name} must broadcast to [series, targets] = {list(size)}, got {list(values.shape)}"
        )
    return shaped.expand(size)


def _check_sampling(call: RolloutCall, paths: int, count: int) -> int:
    """Returns the size of the axis that sampling adds."""
    if not 1 <= paths <= MAX_PATHS:
        raise InputError(f"paths must lie between 1 and {MAX_PATHS:,}, got {paths}")
    if call.noise is None or call.seeds is None:
        raise InputError("paths needs noise=, a one-step error's standard deviation, and seeds")
    if call.argmax:
        raise InputError("noise cannot be added to a class: leave out paths or feedback='argmax'")
    checks.check_indices("seed", call.seeds, call.history)
    checks.check_shape("seed", call.seeds, count)
    call.noise = _per_target(call, "noise", call.noise, count)
    if (quantiles := call.quantiles) is None:
        return paths
    if not quantiles or not all(0 <= level <= 1 for level in quantiles):
        raise InputError(f"quantiles must be one or more levels in [0, 1], got {list(quantiles)}")
    return len(quantiles)

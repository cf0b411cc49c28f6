"""From a rollout's arguments to a job, by the checks that read no values."""

from collections.abc import Sequence

from torch import Tensor

from tsengine.backends import Rollout
from tsengine.errors import InputError
from tsengine.layers import Chain, Normalize
from tsengine.layers.architecture import parse
from tsengine.ops import checks
from tsengine.ops.rollout_values import by_series

MAX_PATHS = 1 << 24


def describe(
    history: Tensor,
    weights: Tensor,
    spec: str,
    steps: int,
    carry: bool = False,
    ensemble: bool = False,
    argmax: bool = False,
    offsets: Tensor | None = None,
    origins: Tensor | None = None,
    model_index: Tensor | None = None,
    future: Tensor | None = None,
    low: Tensor | None = None,
    high: Tensor | None = None,
    paths: int | None = None,
    noise: Tensor | None = None,
    seeds: Tensor | None = None,
    quantiles: Sequence[float] | None = None,
) -> Rollout:
    """The job, with every shape and type checked."""
    architecture = parse(spec)
    architecture.require_roles()
    chain = architecture.carry_chain if carry else architecture.window_chain
    checks.check_weights(weights, chain.parameter_count, "history", history)
    checks.check_at_least("steps", steps, 0)
    count, channels = checks.count_series("history", history, offsets, or_host=True)
    if (1 if channels is None else channels) != architecture.channels:
        raise InputError(
            f"the network reads {architecture.channels} channel(s), which come last in history; "
            f"got shape {list(history.shape)}"
        )
    job = Rollout(chain, carry, architecture.known, weights, history, steps, (), ensemble, argmax)
    job.offsets, job.model_index = offsets, model_index
    check_head(chain, argmax)

    size = [count]
    if not ensemble:
        checks.check_model_index(model_index, weights, count)
    elif model_index is None:
        size.append(weights.shape[0])
    else:
        raise InputError("ensemble=True runs every model on every series: leave out model_index")
    if origins is not None:
        checks.check_indices("origins", origins, history, or_host=True)
        checks.check_shape("origins", origins, *(count,) * (origins.dim() > 1), "origins")
        job.origins = origins.expand(count, origins.shape[-1])
        size.append(origins.shape[-1])
    if future is not None:
        job.future = _future_rows(job, future, count)
    if low is not None:
        job.low = _per_forecast(job, "the lower bound", low, count)
    if high is not None:
        job.high = _per_forecast(job, "the upper bound", high, count)
    if paths is not None:
        size.append(_add_sampling(job, count, paths, noise, seeds, quantiles))
    elif noise is not None or seeds is not None or quantiles is not None:
        raise InputError("noise and quantiles apply to sample paths: give paths= too")
    job.size = (*size, steps) if channels is None else (*size, steps, len(chain.targets))
    return job


def check_head(chain: Chain, argmax: bool) -> None:
    """The chain's output can be fed back."""
    outputs, targets = chain.output.width, len(chain.targets)
    if argmax and (outputs < 2 or targets not in (1, outputs)):
        raise InputError(
            "feedback='argmax' needs two or more class scores, and one target channel or one for "
            f"each class; the network has {outputs} output(s) and {targets} target(s)"
        )
    for layer in chain.open_scalings:
        if isinstance(layer, Normalize) and not argmax:
            raise InputError(
                "the network's forecasts are still normalised, so they cannot be fed back into "
                "its window: end it with Denormalize()"
            )
    if not argmax and outputs % targets:
        raise InputError(
            f"the network's {outputs} outputs are not whole steps of {targets} targets"
        )


def _future_rows(job: Rollout, future: Tensor, count: int) -> Tensor:
    if not job.known:
        raise InputError("future was given, but no channel of the network has the role 'future'")
    checks.check_same_type("future", future, "history", job.history)
    rows = future[..., None] if future.dim() == 2 and len(job.known) == 1 else future
    checks.check_shape("future", rows, count, "steps", len(job.known))
    return rows


def _per_forecast(job: Rollout, name: str, values: Tensor, count: int) -> Tensor:
    """`values` as [series, targets]."""
    checks.check_same_type(name, values, "history", job.history)
    size = (count, len(job.chain.targets))
    shaped = by_series(values, size[1])
    pairs = zip(reversed(shaped.shape), reversed(size), strict=False)
    if shaped.dim() > 2 or any(given != 1 and given != wanted for given, wanted in pairs):
        raise InputError(
            f"{name} must broadcast to [series, targets] = {list(size)}, got {list(values.shape)}"
        )
    return shaped.expand(size)


def _add_sampling(
    job: Rollout,
    count: int,
    paths: int,
    noise: Tensor | None,
    seeds: Tensor | None,
    quantiles: Sequence[float] | None,
) -> int:
    """Returns the size of the axis that sampling adds."""
    if not 1 <= paths <= MAX_PATHS:
        raise InputError(f"paths must lie between 1 and {MAX_PATHS:,}, got {paths}")
    if noise is None or seeds is None:
        raise InputError(
            "paths needs noise=, the standard deviation of a one-step error, and seeds"
        )
    if job.argmax:
        raise InputError("noise cannot be added to a class: leave out paths or feedback='argmax'")
    checks.check_indices("seed", seeds, job.history)
    checks.check_shape("seed", seeds, count)
    job.paths, job.noise, job.seeds = paths, _per_forecast(job, "noise", noise, count), seeds
    if quantiles is None:
        return paths
    if not quantiles or not all(0 <= level <= 1 for level in quantiles):
        raise InputError(f"quantiles must be one or more levels in [0, 1], got {list(quantiles)}")
    job.quantiles = quantiles
    return len(quantiles)

"""The k-step recursive rollout. `tsengine.rollout` gives the meaning of each argument."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.backends.passes import autograd_on, passes_on
from tsengine.backends.reference.rollout import roll_out
from tsengine.ops import checks
from tsengine.ops.library import define
from tsengine.ops.rollout_checks import describe
from tsengine.ops.rollout_values import check_values

_DIFFERENTIABLE = (0, 1, 10, 11, 12, 14)  # history, weights, future, low, high and noise


def run(*arguments: Any) -> Tensor:
    job = describe(*arguments)
    checks.check_memory("the forecasts", job.size, job.history)
    check_values(job)
    backend = backend_for(job.history)
    return job.history.new_empty(job.size) if 0 in job.size else backend.rollout(job)


def _fake(*arguments: Any) -> Tensor:
    job = describe(*arguments)
    return job.history.new_empty(job.size)


def _backward(dforecasts: Tensor, wanted: list[bool], *arguments: Any) -> tuple[Tensor, ...]:
    """A gradient for each of `_DIFFERENTIABLE`, which is empty unless it is `wanted`."""
    job, places = describe(*arguments), _places(wanted, arguments)
    checks.check_gradient("dforecasts", dforecasts, job.size, job.history)
    checks.check_gradient_memory(history=job.history, weights=job.weights, future=job.future)
    paths = -(-job.paths // len(job.quantiles)) if job.quantiles else 1  # for each quantile
    checks.check_memory("the windows", (*job.size, paths, job.chain.input.size), job.history)
    with autograd_on():
        given = [_plain(argument) for argument in arguments]
        leaves = [given[place].requires_grad_() for place in places]
        job = describe(*given)
        check_values(job)
        forecasts = None if 0 in job.size else roll_out(job, passes_on(backend_for(job.history)))
        if forecasts is not None and forecasts.requires_grad:  # a class has no gradient
            torch.autograd.backward(forecasts, dforecasts)
    found = {
        place: leaf.new_zeros(leaf.shape) if leaf.grad is None else leaf.grad.contiguous()
        for place, leaf in zip(places, leaves, strict=True)
    }
    return tuple(found.get(place, dforecasts.new_empty(0)) for place in _DIFFERENTIABLE)


def _plain(argument: Any) -> Any:
    """A tensor that autograd may save, with no history of its own."""
    if not isinstance(argument, Tensor):
        return argument
    return argument.clone() if argument.is_inference() else argument.detach()


def _places(wanted: list[bool], arguments: Sequence[Any]) -> list[int]:
    given = {place for place, argument in enumerate(arguments) if argument is not None}
    return [place for place in compress(_DIFFERENTIABLE, wanted) if place in given]


def _fake_backward(dforecasts: Tensor, wanted: list[bool], *arguments: Any) -> tuple[Tensor, ...]:
    sizes = {place: arguments[place].shape for place in _places(wanted, arguments)}
    return tuple(dforecasts.new_empty(sizes.get(place, 0)) for place in _DIFFERENTIABLE)


def _gradients(inputs: list[Any], dforecasts: Tensor) -> list[Tensor | None]:
    wanted = [
        place < len(inputs) and getattr(inputs[place], "requires_grad", False)
        for place in _DIFFERENTIABLE
    ]
    results = zip(_DIFFERENTIABLE, _rollout_backward(dforecasts, wanted, *inputs), strict=True)
    found = dict(compress(results, wanted))
    return [found.get(place) for place in range(max(found) + 1)]


_ARGUMENTS = (
    "Tensor history, Tensor weights, str spec, SymInt steps, bool carry=False, "
    "bool ensemble=False, bool argmax=False, Tensor? offsets=None, Tensor? origins=None, "
    "Tensor? model_index=None, Tensor? future=None, Tensor? low=None, Tensor? high=None, "
    "SymInt? paths=None, Tensor? noise=None, Tensor? seeds=None, float[]? quantiles=None"
)
_rollout_backward = define(
    f"rollout_backward(Tensor dforecasts, bool[] wanted, {_ARGUMENTS}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
rollout = define(f"rollout({_ARGUMENTS}) -> Tensor", run, _fake, _gradients)

"""The rollout op. `RolloutCall` lists its arguments, and `tsengine.rollout` explains them."""

from dataclasses import fields
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.backends.autograd import differentiable, enable_autograd
from tsengine.backends.base import RolloutCall
from tsengine.backends.reference.rollout import roll_out
from tsengine.ops import checks
from tsengine.ops.library import define, schema_of
from tsengine.ops.rollout_shape_checks import check_shapes
from tsengine.ops.rollout_value_checks import check_values

ARGUMENTS = [field.name for field in fields(RolloutCall) if field.init]
_DIFFERENTIABLE = ("history", "weights", "future", "low", "high", "noise")


def run(call: RolloutCall) -> Tensor:
    check_shapes(call)
    checks.check_memory("the forecasts", call.size, call.history)
    check_values(call)
    backend = backend_for(call.history)
    return call.history.new_empty(call.size) if 0 in call.size else backend.rollout(call)


def _backward(dforecasts: Tensor, wanted: list[bool], *arguments: Any) -> tuple[Tensor, ...]:
    """A gradient for each of `_DIFFERENTIABLE`, which is empty unless it is `wanted`."""
    call = check_shapes(RolloutCall(*arguments))
    checks.check_gradient("dforecasts", dforecasts, call.size, call.history)
    checks.check_gradient_memory(history=call.history, weights=call.weights, future=call.future)
    paths = -(-call.path_count // len(call.quantiles)) if call.quantiles else 1  # for each quantile
    checks.check_memory("the windows", (*call.size, paths, call.graph.input.size), call.history)
    with enable_autograd():
        call = RolloutCall(*map(_detach, arguments))
        leaves = {name: leaf.requires_grad_() for name, leaf in _inputs(call, wanted).items()}
        check_values(check_shapes(call))
        forward = differentiable(backend_for(call.history))
        forecasts = None if 0 in call.size else roll_out(call, forward)
        if forecasts is not None and forecasts.requires_grad:  # a class has no gradient
            torch.autograd.backward(forecasts, dforecasts)
    gradients = {
        name: leaf.new_zeros(leaf.shape) if leaf.grad is None else leaf.grad.contiguous()
        for name, leaf in leaves.items()
    }
    return tuple(gradients.get(name, dforecasts.new_empty(0)) for name in _DIFFERENTIABLE)


def _detach(argument: Any) -> Any:
    """Autograd cannot save an inference tensor, so that is copied."""
    if not isinstance(argument, Tensor):
        return argument
    return argument.clone() if argument.is_inference() else argument.detach()


def _inputs(call: RolloutCall, wanted: list[bool]) -> dict[str, Tensor]:
    names = compress(_DIFFERENTIABLE, wanted)
    return {name: tensor for name in names if (tensor := getattr(call, name)) is not None}


def _fake_backward(dforecasts: Tensor, wanted: list[bool], *arguments: Any) -> tuple[Tensor, ...]:
    sizes = {name: x.shape for name, x in _inputs(RolloutCall(*arguments), wanted).items()}
    return tuple(dforecasts.new_empty(sizes.get(name, 0)) for name in _DIFFERENTIABLE)


def _gradients(inputs: list[Any], dforecasts: Tensor) -> list[Tensor | None]:
    call = RolloutCall(*inputs)
    wanted = [getattr(getattr(call, name), "requires_grad", False) for name in _DIFFERENTIABLE]
    results = zip(_DIFFERENTIABLE, _rollout_backward(dforecasts, wanted, *inputs), strict=True)
    return list(map(dict(compress(results, wanted)).get, ARGUMENTS[: len(inputs)]))


_rollout_backward = define(
    f"rollout_backward(Tensor dforecasts, bool[] wanted, {schema_of(RolloutCall)}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
rollout = define(
    f"rollout({schema_of(RolloutCall)}) -> Tensor",
    lambda *arguments: run(RolloutCall(*arguments)),
    lambda *arguments: arguments[0].new_empty(check_shapes(RolloutCall(*arguments)).size),
    _gradients,
    twice=True,
)

"""The rollout op. `RolloutCall` lists its arguments, and `tsengine.rollout` explains them."""

import math
from dataclasses import fields
from itertools import compress
from typing import Any, get_args

import torch
from torch import Tensor

from tsengine import memory
from tsengine.backends import backend_for, unrolled
from tsengine.backends.autograd import differentiable, enable_autograd
from tsengine.backends.base import Backend, PreparedRollout, RolloutCall
from tsengine.backends.reference.rollout import roll_out
from tsengine.ops import checks
from tsengine.ops.library import define, schema_of
from tsengine.ops.rollout_shape_checks import check_shapes
from tsengine.ops.rollout_value_checks import check_values

ARGUMENTS = [field.name for field in fields(RolloutCall) if field.init]
_DIFFERENTIABLE = ("history", "weights", "future", "low", "high", "noise")


#: The arguments between the weights and the optional tensors: spec, steps, carry, ensemble, argmax.
Mode = tuple[str, int, bool, bool, bool]
_MODE_SIZE = len(get_args(Mode))
_MAX_PREPARED = 256
#: The result's size and the plan of plain calls, by all that those and the checks depend on.
_prepared: dict[tuple[Any, ...], tuple[tuple[int, ...], PreparedRollout]] = {}


def run(call: RolloutCall, out: Tensor | None = None) -> Tensor:
    """The op's kernel. The result is `out` if the kernels can write straight into that."""
    prepared = _prepare(call)
    inputs = (one for name in ARGUMENTS if isinstance(one := getattr(call, name), Tensor))
    if out is not None and not _can_write(out, call.size, *inputs):
        out = None
    return prepared(call.history, call.weights, out)


def run_plain(
    history: Tensor, weights: Tensor, mode: Mode, local: bool = False, out: Tensor | None = None
) -> Tensor:
    """`run` without optional tensors. A small call is checked and planned only the first time."""
    key = (
        backend_for(history),
        mode,
        local,
        history.shape,
        history.dtype,
        history.device,
        weights.shape,
        weights.dtype,
        weights.device,
    )
    if (found := _prepared.get(key)) is None:
        call = RolloutCall(history, weights, *mode, local=local)
        prepared = _prepare(call)
        found = call.size, prepared
        del call.history, call.weights  # or they would be kept alive
        # Whether there is memory for a larger one must be asked each time.
        if max(history.numel(), math.prod(call.size)) * history.itemsize <= memory.ALWAYS_FITS:
            if len(_prepared) >= _MAX_PREPARED:
                _prepared.clear()
            _prepared[key] = found
    size, prepared = found
    if out is not None and not _can_write(out, size, history, weights):
        out = None
    return prepared(history, weights, out)


def _prepare(call: RolloutCall) -> PreparedRollout:
    check_shapes(call)
    checks.check_memory("the forecasts", call.size, call.history)
    check_values(call)
    backend = backend_for(call.history)
    if 0 in call.size:
        return lambda history, weights, out: history.new_empty(call.size)
    return backend.prepare_rollout(call)


def _can_write(out: Tensor, size: tuple[int, ...], history: Tensor, *others: Tensor) -> bool:
    """Whether `out` is laid out as a new result would be, and overlaps no input."""
    if (out.shape, out.dtype, out.device) != (size, history.dtype, history.device):
        return False
    start = out.data_ptr()
    end = start + out.nbytes
    for tensor in (history, *others):
        storage = tensor.untyped_storage()
        if start - storage.nbytes() < storage.data_ptr() < end:
            return False
    return out.is_contiguous()


def _kernel(history: Tensor, weights: Tensor, *others: Any) -> Tensor:
    """The dispatcher drops trailing arguments that have their default."""
    if len(others) <= _MODE_SIZE:
        return run_plain(history, weights, others)
    return run(RolloutCall(history, weights, *others))


def _backward(dforecasts: Tensor, wanted: list[bool], *arguments: Any) -> tuple[Tensor, ...]:
    """A gradient for each of `_DIFFERENTIABLE`, which is empty unless it is `wanted`."""
    call = check_shapes(RolloutCall(*arguments))
    checks.check_gradient("dforecasts", dforecasts, call.size, call.history)
    checks.check_gradient_memory(history=call.history, weights=call.weights, future=call.future)
    checks.check_memory("the forecasts", call.size, call.history)
    with enable_autograd():
        call = RolloutCall(*map(_detach, arguments))
        leaves = {name: leaf.requires_grad_() for name, leaf in _inputs(call, wanted).items()}
        check_values(check_shapes(call))
        backend = backend_for(call.history)
        propagate = unrolled.backward if unrolled.can_unroll(call, backend) else _step_by_step
        if 0 not in call.size:
            propagate(call, backend, dforecasts)
    gradients = {
        name: leaf.new_zeros(leaf.shape) if leaf.grad is None else leaf.grad.contiguous()
        for name, leaf in leaves.items()
    }
    return tuple(gradients.get(name, dforecasts.new_empty(0)) for name in _DIFFERENTIABLE)


def _step_by_step(call: RolloutCall, backend: Backend, dforecasts: Tensor) -> None:
    paths = -(-call.path_count // len(call.quantiles)) if call.quantiles else 1  # for each quantile
    checks.check_memory("the windows", (*call.size, paths, call.graph.input.size), call.history)
    forecasts = roll_out(call, differentiable(backend))
    if forecasts.requires_grad:  # a class has no gradient
        torch.autograd.backward(forecasts, dforecasts)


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
    _kernel,
    lambda *arguments: arguments[0].new_empty(check_shapes(RolloutCall(*arguments)).size),
    _gradients,
    twice=True,
)

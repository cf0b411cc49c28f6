"""Registers a custom op: its schema, kernel, fake kernel, autograd and autocast."""

import re
from collections.abc import Sequence
from dataclasses import MISSING, fields
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tsengine.backends import backend, forced
from tsengine.backends.base import SymInt
from tsengine.backends.torch_private import (
    Op,
    is_plain_eager,
    register_kernel_and_autograd,
    skip_dynamo,
    tree_leaves,
)
from tsengine.errors import InputError
from tsengine.ops.tape import Tape

_LIBRARY = torch.library.Library("tsengine", "DEF")
_NOT_STRIDED = [
    f"{layout}{device}"
    for layout in ("Sparse", "SparseCsr", "NestedTensor")
    for device in ("CPU", "CUDA")
] + ["MkldnnCPU"]
_SCHEMA_TYPES: dict[Any, str] = {Tensor: "Tensor", SymInt: "SymInt", Sequence[float]: "float[]"}
_SCHEMA_TYPES |= {kind | None: f"{name}?" for kind, name in _SCHEMA_TYPES.items()}


def schema_of(call: Any) -> str:
    """The arguments of a dataclass, as a schema lists them."""
    return ", ".join(
        f"{_SCHEMA_TYPES.get(field.type) or field.type.__name__} {field.name}"  # type: ignore[union-attr]
        + ("" if field.default is MISSING else f"={field.default}")
        for field in fields(call)
        if field.init
    )


def define(
    schema: str,
    run: Op,
    fake: Op,
    backward: Op | None = None,
    taped: bool = False,
    twice: bool = False,
) -> Op:
    """`backward(inputs, *grad_outputs)` returns the gradients of the leading inputs.

    The dispatcher drops trailing arguments that have their default. The gradient of an unused
    output is None. Without `backward`, asking for a gradient raises. If the op is `taped`,
    `run` and `backward` get the keyword `tape` in eager calls that nothing else sees. It can be
    differentiated `twice` if autograd can follow `run` on the reference backend.
    """
    name, arguments = re.split(r"[()]", schema)[:2]
    names = re.findall(r" (\w+)(?:=\w+)?(?:,|$)", arguments)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op: Op = getattr(torch.ops.tsengine, name).default
    autograd = (
        _setup_context,
        _backward(name, backward, run if twice else None),
        partial(_run_taped, run) if taped else None,
    )
    register_kernel_and_autograd(_LIBRARY, op, run, *autograd)
    torch.library.register_fake(f"tsengine::{name}", partial(_fake, names, fake), lib=_LIBRARY)
    for key in _NOT_STRIDED:
        _LIBRARY.impl(name, partial(_refuse_layout, names), key)
    for device in ("cpu", "cuda"):
        torch.library.register_autocast(f"tsengine::{name}", device, torch.float32, lib=_LIBRARY)
    return op


def _tensors(names: list[str], inputs: tuple[Any, ...]) -> dict[str, Tensor]:
    pairs = zip(names, inputs, strict=False)
    return {name: value for name, value in pairs if isinstance(value, Tensor)}


def _refuse_layout(names: list[str], *inputs: Any) -> None:
    tensors = _tensors(names, inputs).items()
    name = next(name for name, one in tensors if one.layout != torch.strided or one.is_nested)
    raise TypeError(f"{name} must be an ordinary dense tensor: convert it, as with .to_dense()")


def _fake(names: list[str], fake: Op, *inputs: Any) -> Any:
    """One meta tensor is enough to send a call here, where the result has no real values."""
    tensors = _tensors(names, inputs)
    meta = [name for name, one in tensors.items() if one.is_meta]
    real = [name for name in tensors if name not in meta and tensors[name].is_floating_point()]
    if meta and real:
        raise InputError(f"{meta[0]} is on meta, but {real[0]} on {tensors[real[0]].device}")
    return fake(*inputs)


def _setup_context(
    ctx: Any, inputs: tuple[Any, ...], output: object, activations: Tensor | None = None
) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(
        *[one if isinstance(one, Tensor) else None for one in inputs], activations
    )
    ctx.others = [None if isinstance(value, Tensor) else value for value in inputs]
    ctx.forced, ctx.backend = forced(), None


def _run_taped(run: Op, ctx: Any, inputs: tuple[Any, ...]) -> Any:
    """Autograd holds the activations, so that it frees them and shows them to its hooks."""
    output = run(*inputs, tape=(tape := Tape(ctx.needs_input_grad[0])))
    _setup_context(ctx, inputs, output, tape.activations)
    ctx.backend = tape.backend
    return output


def _differentiable_gradients(
    run: Op, inputs: list[Any], grad_outputs: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """For `create_graph=True`. The reference backend computes the op again, in torch's own ops."""
    inputs = [x.view_as(x) if isinstance(x, Tensor) else x for x in inputs]  # one may come twice
    wanted = [n for n, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad]
    with backend("reference"), torch.autocast(inputs[0].device.type, enabled=False):
        outputs = tree_leaves(run(*inputs))
    pairs = zip(outputs, grad_outputs, strict=True)
    terms = [(y, dy) for y, dy in pairs if dy is not None and y.requires_grad]
    if not terms:
        return []
    ys, dys = zip(*terms, strict=True)
    found = torch.autograd.grad(
        ys, [inputs[n] for n in wanted], dys, create_graph=True, allow_unused=True
    )
    by_position = dict(zip(wanted, found, strict=True))
    return [by_position.get(n) for n in range(len(inputs))]


def _backward(name: str, gradients: Op | None, definition: Op | None) -> Op:
    @skip_dynamo
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        *tensors, activations = ctx.saved_tensors
        pairs = zip(tensors, ctx.others, strict=True)
        inputs = [other if tensor is None else tensor for tensor, other in pairs]
        given = [gradient for gradient in grad_outputs if gradient is not None]
        if not given:
            results = []
        elif gradients is None:
            results = [
                _no_gradient(given[0], value, f"tsengine::{name}") if needed else None
                for value, needed in zip(inputs, ctx.needs_input_grad, strict=False)
            ]
        elif definition and torch.is_grad_enabled():
            results = _differentiable_gradients(definition, inputs, grad_outputs)
        elif ctx.backend and not torch.is_grad_enabled() and is_plain_eager(*given):
            tape = Tape(ctx.needs_input_grad[0], ctx.backend, activations)
            dx, *results = gradients(inputs, *grad_outputs, tape=tape)
            results.insert(0, dx if tape.x_requires_grad else None)
        elif ctx.forced and not forced():  # on a GPU this is another thread, with another context
            with backend(ctx.forced):
                results = gradients(inputs, *grad_outputs)
        else:
            results = gradients(inputs, *grad_outputs)
        return *results, *[None] * (len(ctx.needs_input_grad) - len(results))

    return backward


def _raise_no_gradient(gradient: Tensor, like: Tensor, name: str) -> Tensor:
    raise NotImplementedError(
        f"{name} has no gradient: where one is needed, use plain torch for that part"
    )


# An op raises the error, because torch.compile traces a backward that may never run.
_no_gradient = define(
    "no_gradient(Tensor gradient, Tensor like, str name) -> Tensor",
    _raise_no_gradient,
    lambda gradient, like, name: torch.empty_like(like),
)

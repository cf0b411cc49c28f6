"""Registers an op with everything that torch asks of one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("tsengine", "DEF")
Op = Callable[..., Any]


def define(schema: str, run: Op, fake: Op, backward: Op | None = None) -> Op:
    """`backward(inputs, *output gradients)` returns gradients for the leading inputs.

    Without it, the op raises when a gradient is asked of it.
    """
    name = schema.partition("(")[0]
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    op: torch._ops.OpOverload = getattr(torch.ops.tsengine, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    for device in ("cpu", "cuda"):
        torch.library.register_autocast(op, device, torch.float32, lib=_LIBRARY)

    def pull_back(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = list(ctx.others)
        for position, tensor in zip(ctx.positions, ctx.saved_tensors, strict=True):
            inputs[position] = tensor
        if backward is None:
            results = [
                _no_gradient(gradients[0], inputs[position], name) if wanted else None
                for position, wanted in enumerate(ctx.needs_input_grad)
            ]
        else:
            results = backward(inputs, *gradients)
        return (*results, *[None] * len(inputs))[: len(ctx.needs_input_grad)]

    torch.library.register_autograd(op, pull_back, setup_context=_save_inputs, lib=_LIBRARY)
    return op


def _save_inputs(ctx: Any, inputs: tuple[object, ...], output: object) -> None:
    ctx.positions = [place for place, value in enumerate(inputs) if isinstance(value, Tensor)]
    ctx.others = [None if isinstance(value, Tensor) else value for value in inputs]
    ctx.save_for_backward(*(inputs[position] for position in ctx.positions))


def _refuse(gradient: Tensor, like: Tensor, name: str) -> Tensor:
    raise NotImplementedError(f"tsengine::{name} has no gradient: detach its result")


# The refusal is an op itself, because torch.compile traces a backward that may never be run.
_no_gradient = define(
    "no_gradient(Tensor gradient, Tensor like, str name) -> Tensor",
    _refuse,
    lambda gradient, like, name: torch.empty_like(like),
)

"""Runs and traces a module, without side effects on it."""

import copy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType
from typing import Any, TypeVar

from torch import Tensor, nn

from tsengine.backends.torch_private import tree_leaves
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.torch.closures import rebind
from tsengine.importers.trace.memory import address
from tsengine.importers.trace.tracer import Tracer

Call = Callable[..., Any]
Module = TypeVar("Module", bound=nn.Module)


class Called(nn.Module):
    """A module with the user's `call`, whose closure is then copied along with it."""

    def __init__(self, module: nn.Module, call: Call | None) -> None:
        super().__init__()
        self.module = module
        self.calls = [call] if call else []  # in a list, a callable module is not a submodule

    def forward(self, *inputs: Tensor) -> Any:
        return self.calls[0](self.module, *inputs) if self.calls else self.module(*inputs)


def private_copy(module: Module) -> Module:
    """A copy in evaluation mode, since calling a module can change it."""
    # deepcopy fails on a non-leaf tensor, such as a state kept from the last training step.
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in tree_leaves(vars(part))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        clone = copy.deepcopy(module, memo)
        rebind(memo)
    except Exception as error:
        raise UnsupportedModel(f"tracing needs a copy, and deepcopy fails: {error}") from error
    clone.eval()
    return clone


def results_of(module: nn.Module, inputs: Sequence[Tensor]) -> Any:
    try:
        return module(*inputs)
    except Exception as error:
        shapes = " and ".join(str(list(x.shape)) for x in inputs)
        raise UnsupportedModel(
            f"it fails on an input of shape {shapes} and dtype {inputs[0].dtype} ({error}). "
            "It must run at any batch size and keep no state between calls. If it takes more than "
            "the example, build its arguments with call="
        ) from error


def forecast_of(module: nn.Module, inputs: Sequence[Tensor]) -> Tensor:
    """The module's first output."""
    results = [leaf for leaf in tree_leaves(results_of(module, inputs)) if leaf is not None]
    if not results or not isinstance(results[0], Tensor):
        raise UnsupportedModel("it does not return a tensor")
    return results[0]


def trace(called: Called, tracer: Tracer, inputs: list[Tensor]) -> tuple[Any, dict[str, Tensor]]:
    """Traces a copy. Returns its result, and its parameters and buffers."""
    clone = private_copy(called)
    stored = dict(clone.module.named_buffers()) | dict(clone.module.named_parameters())
    for name, tensor in stored.items():
        if nn.parameter.is_lazy(tensor):
            raise UnsupportedModel(f"its lazy {name} has no values yet: run the module once first")
        tracer.store(name, tensor, isinstance(tensor, nn.Parameter) and tensor.requires_grad)
    paths = {id(part): path for path, part in clone.module.named_modules() if path}
    tracer.describe = partial(_describe, paths)
    before = {name: address(x) for name, x in clone.module.named_parameters()}
    with tracer.recording():
        results = results_of(clone, inputs)
    replaced = [name for name in before if address(stored[name]) != before[name]]
    tracer.blockers += [f"it replaces the data of {name} as it runs" for name in replaced]
    return results, stored


def _describe(paths: dict[int, str], op: str) -> str:
    """The op, with the innermost submodule whose method is running."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if path := paths.get(id(frame.f_locals.get("self"))):
            return f"{op} in self.{path}"
        frame = frame.f_back
    return op

"""Runs and traces a module, without side effects on it."""

import copy
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import permutations
from types import FrameType
from typing import Any, TypeVar

from torch import Tensor, nn

from tsengine.backends.torch_private import tree_leaves
from tsengine.engine.origin import torch_tensors
from tsengine.importers.errors import Call, UnsupportedModel
from tsengine.importers.torch.closures import rebind
from tsengine.importers.trace.memory import address, overlap
from tsengine.importers.trace.tracer import Tracer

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
    clone = copy_of(module)
    own = clone.module if isinstance(clone, Called) else clone
    if any(part.training for part in own.modules()):
        _evaluate(own)
    return clone


def copy_of(module: Module) -> Module:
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
    return clone


def _evaluate(module: nn.Module) -> None:
    """`module.eval()`, but a `train` that means something else, as `train(self, epochs=10)` does,
    is not called."""
    others = [part for part in module.modules() if not _train_sets_the_mode(type(part))]
    for part in others:
        vars(part)["train"] = partial(nn.Module.train, part)
    if inspect.signature(module.eval).parameters:  # as in `eval(self, loader)`
        module.train(False)
    else:
        module.eval()
    for part in others:
        del vars(part)["train"]


def _train_sets_the_mode(kind: type[nn.Module]) -> bool:
    if kind.train is nn.Module.train:
        return True
    parameters = list(inspect.signature(kind.train).parameters.values())[1:]
    return bool(parameters) and (
        parameters[0].name in ("mode", "training", "args")
        or isinstance(parameters[0].default, bool)
    )


def results_of(module: Callable[..., Any], inputs: Sequence[Tensor]) -> Any:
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


def trace(called: Called, tracer: Tracer, inputs: list[Tensor]) -> Any:
    """Traces a copy. Returns its result."""
    clone = private_copy(called)
    parameters, tensors = dict(clone.module.named_parameters()), torch_tensors(clone.module)
    stored, trainable = dict(clone.module.named_buffers()) | parameters, _trainable(parameters)
    for name, tensor in stored.items():
        if nn.parameter.is_lazy(tensor):
            raise UnsupportedModel(f"its lazy {name} has no values yet: run the module once first")
        tracer.store(name, tensor, name in trainable)
    paths = {id(part): path for path, part in clone.module.named_modules() if path}
    tracer.describe = partial(_describe, paths)
    before = {name: x.detach() for name, x in parameters.items()}
    with tracer.recording():
        results = results_of(clone, inputs)
    for name, x in parameters.items():
        if address(x) != address(before[name]) or address(x) in tracer.written:
            tracer.blockers.append(f"it changes its parameter {name} as it runs")

    read = {n: x for n, x in tensors.items() if address(x) in tracer.used - tracer.written - {None}}
    tracer.graph.assumed |= {name for name, x in read.items() if x not in tracer.memory}
    tracer.graph.assumed |= _shared_with(torch_tensors(called.module), read.keys())
    return results


def _trainable(parameters: Mapping[str, Tensor]) -> set[str]:
    """A module that is frozen as a whole was frozen for inference. Then only a recurrent module's
    second bias stays frozen, if it is zero."""
    return {name for name, x in parameters.items() if x.requires_grad} or {
        name for name, x in parameters.items() if "bias_hh" not in name or x.any()
    }


def _shared_with(tensors: Mapping[str, Tensor], read: Collection[str]) -> set[str]:
    """The tensors whose memory another that is `read` also has. A copy keeps the two apart."""
    by_storage: dict[int | None, list[str]] = defaultdict(list)
    for name, x in tensors.items():
        by_storage[address(x)].append(name)
    by_storage.pop(None, None)
    pairs = (pair for names in by_storage.values() for pair in permutations(names, 2))
    return {a for a, b in pairs if b in read and overlap(tensors[a], tensors[b])}


def _describe(paths: dict[int, str], op: str) -> str:
    """The op, with the innermost submodule whose method is running."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if path := paths.get(id(frame.f_locals.get("self"))):
            return f"{op} in self.{path}"
        frame = frame.f_back
    return op

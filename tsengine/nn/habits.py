"""What a module does besides computing its result, which a traced graph does not show."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from tsengine.importers import UnsupportedModel
from tsengine.importers.global_state import isolated
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.layout import from_engine
from tsengine.importers.torch import tracing
from tsengine.nn.classes import subclass, users_class
from tsengine.nn.watch import Uses, Watch

#: torch's bookkeeping. The mode and the hooks come and go, and are for the caller to look at.
_BOOKKEEPING = {*vars(nn.Module()), *vars(nn.Module)} - {"forward"}
_BOOKKEEPING |= {"_flat_weights", "_flat_weight_refs", "_flat_weights_names", "_all_weights"}
_BOOKKEEPING |= {"_wrapped_call"}  # of a traced graph


class Habits(NamedTuple):
    uses: Uses
    reads_mode: bool  # even a branch that is seldom taken starts by reading `self.training`
    shapes_gradients: bool  # by a tensor hook, no_grad, or an autograd function of its own
    keeps_lone_batch: bool  # a batch of one has the usual axes, which a bare squeeze() would drop


def observe(module: nn.Module, reading: ImportedModel, example: Tensor) -> Habits:
    """Calls a copy of the module. Raises `UnsupportedModel` if one op could not stand for it."""
    twin = tracing.private_copy(module)
    steps, channels, _ = reading.graph.input
    lone, several = (
        from_engine(example.new_ones(batch, steps, channels), reading.inputs.layout).contiguous()
        for batch in (1, 3)
    )
    with isolated(example.device):
        spy = _Spy(tracing.private_copy(module), several)
    for parameter in twin.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    with isolated(example.device):
        watch = Watch(twin, spy.uses)
        with torch.enable_grad(), _HookSpotter() as spotter:
            x = several.requires_grad_().clone()
            result = twin(x)
        if type(result) is not Tensor:
            raise UnsupportedModel(f"it returns a {type(result).__name__}, and not one tensor")
        keeps_lone_batch = _gives_usual_axes(twin, reading, lone)
    if changed := "its input" if x._version else watch.change():
        raise UnsupportedModel(f"calling it changes {changed}")
    shapes_gradients = spotter.spotted or not result.requires_grad or _has_own_backward(result)
    return Habits(spy.uses, spy.reads_mode, shapes_gradients, keeps_lone_batch)


class _Spy:
    """Calls `twin`, and notes the attributes used and whether the user's code reads a mode."""

    def __init__(self, twin: nn.Module, x: Tensor) -> None:
        self.uses: dict[str, list[str]] = {}
        self.reads_mode = False
        for path, part in twin.named_modules():
            part.__class__ = self._spying(users_class(part), self.uses.setdefault(path, []))
        tracing.forecast_of(twin, [x.clone()])

    def _spying(self, kind: Any, names: list[str]) -> Any:
        def note(name: str) -> None:
            if not (name in names or name in _BOOKKEEPING or name.startswith("__")):
                names.append(name)

        def read(part: nn.Module, name: str) -> Any:
            note(name)
            if name == "training":
                reader = sys._getframe(1).f_globals.get("__name__", "")
                self.reads_mode |= not reader.startswith(("torch.nn.", "tsengine.nn."))
            return kind.__getattribute__(part, name)

        def write(part: nn.Module, name: str, value: Any) -> None:
            note(name)
            kind.__setattr__(part, name, value)

        return subclass(kind, {"__getattribute__": read, "__setattr__": write})


class _HookSpotter(TorchFunctionMode):
    spotted = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.spotted |= func is Tensor.register_hook
        return func(*args, **(kwargs or {}))


def _has_own_backward(result: Tensor) -> bool:
    waiting, seen = [result.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if isinstance(node, BackwardCFunction) and not node.name().startswith("tsengine::"):
                return True
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return False


def _gives_usual_axes(twin: nn.Module, reading: ImportedModel, lone: Tensor) -> bool:
    usual = reading.output.apply(lone.new_empty(reading.graph.output_size(1)))
    try:
        return tracing.forecast_of(twin, [lone]).shape == usual.shape
    except UnsupportedModel:  # it fails on a batch of one, and must go on failing
        return False

"""What a module does besides computing its result, which a traced graph does not show."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from tsengine.importers import UnsupportedModel, tracing
from tsengine.importers.layout import from_engine
from tsengine.importers.reading import Reading
from tsengine.nn.watch import Watch


class Habits(NamedTuple):
    reads_mode: bool  # even a branch that is seldom taken starts by reading `self.training`
    shapes_gradients: bool  # by a tensor hook, no_grad, or an autograd function of its own
    keeps_lone_batch: bool  # a batch of one has the usual axes, which a bare squeeze() would drop


def observe(module: nn.Module, reading: Reading, example: Tensor) -> Habits:
    """Calls a copy of the module. Raises `UnsupportedModel` if one op could not stand for it."""
    twin = tracing.private_copy(module)
    steps, channels, _ = reading.chain.input
    lone, several = (
        from_engine(example.new_ones(batch, steps, channels), reading.layout).contiguous()
        for batch in (1, 3)
    )
    mode_readers = _note_mode_readers(twin)
    for parameter in twin.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    with tracing.isolated(example.device):
        watch = Watch(twin)
        with torch.enable_grad(), _HookSpotter() as spotter:
            x = several.requires_grad_().clone()
            result = twin(x)
        if type(result) is not Tensor:
            raise UnsupportedModel(f"it returns a {type(result).__name__}, and not one tensor")
        keeps_lone_batch = _gives_usual_axes(twin, reading, lone)
    if changed := "its input" if x._version else watch.change():
        raise UnsupportedModel(f"calling it changes {changed}")
    shapes_gradients = spotter.spotted or not result.requires_grad or _has_own_backward(result)
    return Habits(bool(mode_readers), shapes_gradients, keeps_lone_batch)


def _note_mode_readers(twin: nn.Module) -> list[nn.Module]:
    """From now on, the list gains each of the user's own modules that reads `self.training`."""
    readers: list[nn.Module] = []

    def training(self: nn.Module) -> bool:
        readers.append(self)
        return False

    for part in twin.modules():
        kind = type(part)
        if not kind.__module__.startswith(("torch.nn.", "tsengine.nn.")):
            spy = property(training, lambda self, mode: None)
            part.__class__ = type(kind.__name__, (kind,), {"training": spy})
    return readers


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


def _gives_usual_axes(twin: nn.Module, reading: Reading, lone: Tensor) -> bool:
    usual = reading.output.apply(lone.new_empty(reading.chain.output_size(1)))
    try:
        return tracing.call(twin, lone).shape == usual.shape
    except UnsupportedModel:  # it fails on a batch of one, and must go on failing
        return False

"""Quick looks at a module that has been imported, each by one call of a copy."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from tsengine.backends.torch_private import DispatchMode, OpOverload, tree_leaves
from tsengine.importers.global_state import isolated, random_states
from tsengine.importers.torch.tracing import forecast_of, private_copy
from tsengine.importers.trace.memory import address
from tsengine.importers.trace.tracer import whole_ops


def fingerprint(module: nn.Module, x: Tensor) -> list[Any]:
    """Each op that the module makes on `x`, with its arguments. Parameters and buffers count by
    name, so it stays the same while they are trained."""
    with isolated(x.device):
        clone, states = private_copy(module), random_states()
        stored = dict(clone.named_buffers()) | dict(clone.named_parameters())
        log = _Log({"input": x, **stored})
        with whole_ops(log.note_call), log:
            y = forecast_of(clone, [x])
        return [*log.tokens, log.token(y), random_states() == states]


class _Log(DispatchMode):
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.tokens: list[Any] = [(n, x.requires_grad, x.device) for n, x in tensors.items()]
        # Each label is kept with a tensor on its storage, whose address is then never reused.
        self._labels: dict[int | None, tuple[object, Tensor]] = {
            address(x): (name, x) for name, x in tensors.items()
        }

    def token(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return repr(x)
        label = self._labels[at][0] if (at := address(x)) in self._labels else repr(x.tolist())
        return label, x.shape, x.stride(), x.storage_offset(), x.dtype

    def note_call(self, name: str, args: Any) -> None:
        if name == "_set_grad_enabled":
            self.tokens.append(args)

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op.namespace != "profiler":  # whose handles cannot be compared
            self.tokens += [op, *map(self.token, tree_leaves((args, kwargs)))]
        result = op(*args, **(kwargs or {}))
        for number, y in enumerate(tree_leaves(result)):
            if isinstance(y, Tensor):
                self._labels.setdefault(address(y), ((len(self.tokens), number), y))
        return result


def has_own_backward(module: nn.Module, x: Tensor) -> bool:
    """Whether its gradient passes a tensor's hook or a custom autograd function."""
    with isolated(x.device), torch.enable_grad(), _HookSpotter() as spotter:
        y = forecast_of(private_copy(module), [x.detach().requires_grad_().clone()])
    waiting, seen = [y.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if isinstance(node, BackwardCFunction) and not node.name().startswith("tsengine::"):
                return True
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return bool(spotter.spotted)


class _HookSpotter(TorchFunctionMode):
    spotted: bool = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.spotted |= func is Tensor.register_hook
        return func(*args, **(kwargs or {}))

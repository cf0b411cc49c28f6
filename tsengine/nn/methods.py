"""A method of a module under `torch.compile`, but only for the calls in which that fuses anything.

Running the method as it is needs no guard, and saves what Dynamo's guards cost.
"""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache
from importlib import import_module
from itertools import count
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from tsengine.backends import forced
from tsengine.backends.torch_private import is_fx_tracing, is_plain_eager, skip_dynamo
from tsengine.importers.global_state import importing

if TYPE_CHECKING:
    from tsengine.nn.compiler.outcome import Note

_MOST_CALLS = 1024  # of different kinds that are remembered
_numbers = count()


def _call(method: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
    return method(module, *args, **kwargs)


class CompiledMethod:
    def __init__(self, name: str) -> None:
        self.name = name
        #: For each kind of call so far: gradients, mode, forced backend and the input's shape.
        self.notes: dict[tuple[Any, ...], list[Note]] = {}
        self._fuses: dict[Hashable, bool] = {}
        self._compiled: Callable[..., Any] | None = None

    @skip_dynamo
    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # The class's, since a `forward` on the instance may be a wrapper that has led here.
        method = getattr(type(module), self.name)
        x = args[0] if args and type(args[0]) is Tensor else next(tensors_in((args, kwargs)), None)
        shape = None if x is None or x.is_nested else x.shape
        kind = (torch.is_grad_enabled(), module.training, forced(), shape)
        fuses = self._fuses.get(kind)
        if fuses is False or not _can_compile():
            return method(module, *args, **kwargs)
        if fuses and self._compiled:
            return self._compiled(method, module, args, kwargs)
        return self._first_call(kind, method, module, args, kwargs)

    def _first_call(
        self, kind: tuple[Any, ...], method: Any, module: nn.Module, *given: Any
    ) -> Any:
        is_lazy = any(map(nn.parameter.is_lazy, module.parameters()))  # this call draws the values
        if is_lazy or (compiler := _compiler()) is None:
            return _call(method, module, *given)
        self._compiled = self._compiled or compiler.compile_function(own_copy(_call))
        with compiler.observing() as call:
            result = self._compiled(method, module, *given)
        if len(self.notes) > _MOST_CALLS:
            self._fuses.clear()
            self.notes.clear()
        self.notes[kind] = notes = call.notes
        if call.is_final:
            is_first = not self._fuses
            self._fuses[kind] = call.gains or kind[-1] is None  # an unknown size may grow
            if not self._fuses[kind]:
                self.notes[kind] = [note.unfused("it gains too little") for note in notes]
            if is_first and not call.gains:
                compiler.warn_of_nothing_fused(self.notes[kind])
        return result


@cache
def _compiler() -> Any:
    """It imports Dynamo, which takes a second, and relies on private names there."""
    try:
        return import_module("tsengine.nn.compiler")
    except (ImportError, AttributeError) as error:
        message = f"with torch {torch.__version__}, tsengine takes a slower path: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None


def _can_compile() -> bool:
    """Whoever traces, exports or transforms the module gets torch's own ops."""
    return is_plain_eager() and not importing.get() and not is_fx_tracing()


def own_copy(function: Any) -> Any:
    """Dynamo keeps graphs, their limit and the sizes that vary by a function's code and name."""
    code = function.__code__.replace(co_name=f"accelerated_{next(_numbers)}")
    return FunctionType(code, function.__globals__, closure=function.__closure__)


def tensors_in(value: object, depth: int = 4) -> Iterator[Tensor]:
    """Also in a dict or a dataclass, which may be half made."""
    if isinstance(value, Tensor):
        yield value
    elif depth and not isinstance(value, nn.Module):
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for part in value if isinstance(value, tuple | list) else fields.values():
            yield from tensors_in(part, depth - 1)

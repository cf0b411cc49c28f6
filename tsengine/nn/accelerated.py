"""Any module on the engine, in one line."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from types import FunctionType
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from tsengine.backends.torch_private import is_exporting, lazy_disable
from tsengine.engine import Network
from tsengine.importers.layout import Layout, candidate_layouts
from tsengine.importers.torch.convert import EXAMPLE_ROWS
from tsengine.layers.architecture import Role
from tsengine.nn.classes import alias, subclass
from tsengine.nn.live_import import LiveImport
from tsengine.nn.methods import CompiledMethod, own_copy

Module = TypeVar("Module", bound=nn.Module)

#: Any other method may be a whole training loop, which is not for Dynamo.
COMPILED_METHODS = ("forward", "predict", "forecast")


def accelerate(
    module: Module,
    example: object,
    *,
    layout: Layout | None = None,
    roles: Sequence[Role] | None = None,
) -> Module:
    """The same module, with its `forward` under `torch.compile(backend="tsengine")`. The two share
    their parameters, buffers, submodules, hooks, mode and attributes, and `module` itself goes on
    running in torch. Nothing of it runs until it is called.

    Other methods whose names start with `forward`, `predict` or `forecast` are compiled too, when
    they are given a tensor or an array. `explain` tells what is fused.

    Args:
        example: A batch as the module takes it, for `explain` and `rollout`.
        layout: The example's axes, as for `from_torch`.
        roles: What each channel is in a rollout, as for `from_torch`.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    if isinstance(module, torch.jit.ScriptModule):  # no Python of it runs
        return module
    original = module._tsengine.module if isinstance(module, Accelerated) else module
    rows, batch = _first_rows(example, layout) if isinstance(example, Tensor) else (None, 0)
    recurs = any(isinstance(part, nn.RNNBase) for part in original.modules())
    return cast(Module, _accelerated(LiveImport(original, rows, batch, layout, roles), recurs))


def _first_rows(example: Tensor, layout: Layout | None) -> tuple[Tensor, int]:
    """With their number in the example, which may be a whole data set."""
    if layout is not None:
        candidate_layouts(example, layout)
    if example.numel() == 0:
        raise ValueError(f"example must not be empty, got shape {list(example.shape)}")
    if example.dim() == 0:
        return example.detach().clone(), 0
    batch = example.shape[axis := int(layout == "TBC")]
    return example.narrow(axis, 0, min(batch, EXAMPLE_ROWS)).detach().clone(), batch


class Accelerated(nn.Module):
    """What `accelerate` mixes into a subclass of the module's own class."""

    # On the class, because the instance's `__dict__` is the original's.
    _tsengine: ClassVar[LiveImport]
    _tsengine_class: ClassVar[type]
    _tsengine_recurs: ClassVar[bool]
    _tsengine_methods: ClassVar[list[CompiledMethod]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Another instance, such as a slice of a Sequential, is a plain module."""
        return cls._tsengine_class(*args, **kwargs)

    def to_network(self) -> Network:
        """A copy of the present weights, which computes what the module does in evaluation mode.

        Raises:
            UnsupportedModel: The engine's layers cannot compute what the module does.
        """
        with torch.no_grad():
            return self._tsengine.network()

    def _rollout_network(self) -> Network:
        """Its weights pass their gradients on to the module's."""
        return self._tsengine.network()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _accelerated, (self._tsengine, self._tsengine_recurs)

    def __copy__(self) -> Any:
        source = replace(self._tsengine, module=copy.copy(self._tsengine.module))
        return _accelerated(source, self._tsengine_recurs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        source = copy.deepcopy(self._tsengine, memo)
        # If the module refers back to this one, copying it has made the copy already.
        return memo[id(self)] if id(self) in memo else _accelerated(source, self._tsengine_recurs)

    def _replicate_for_data_parallel(self) -> Any:
        return self._tsengine.module._replicate_for_data_parallel()


def _accelerated(source: LiveImport, recurs: bool) -> Accelerated:
    """The module may be half copied here, when something in it refers back to this one."""
    kind = type(source.module)
    names = [name for name in dir(kind) if name.startswith(COMPILED_METHODS)]
    methods = [
        CompiledMethod(name)
        for name in names
        if isinstance(inspect.getattr_static(kind, name), FunctionType)
    ]
    members: dict[str, Any] = {one.name: _wrapper(source.module, one, recurs) for one in methods}
    members |= {"_tsengine": source, "_tsengine_class": kind, "_tsengine_methods": methods}
    members["_tsengine_recurs"] = recurs
    accelerated: type[Accelerated] = subclass(kind, members, Accelerated)
    return alias(source.module, accelerated)


def _wrapper(module: nn.Module, compiled: CompiledMethod, recurs: bool) -> Callable[..., Any]:
    """The method runs on the original, whose class and identity it may test."""
    name, run, kind = compiled.name, compiled.__call__, type(module)
    is_forward = name == "forward"

    def method(self: Accelerated, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            # Another backend breaks its graph at a recurrent module, so there nothing is lost.
            if is_exporting() or not recurs:
                return getattr(type(module), name)(module, *args, **kwargs)
            return _outside_the_graph(compiled, module, args, kwargs)
        # A parametrization gives this object a class with properties that the original lacks.
        if type(self).__bases__[-1] is not kind or not (is_forward or _has_array(args, kwargs)):
            return getattr(kind, name)(self, *args, **kwargs)
        return run(module, args, kwargs)

    return wraps(getattr(kind, name))(own_copy(method))


def _has_array(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A `predict` that takes a data set or a loader may start a whole trainer."""
    return any(isinstance(x, Tensor | np.ndarray) for x in (*args, *kwargs.values()))


_outside_the_graph = lazy_disable(CompiledMethod.__call__)

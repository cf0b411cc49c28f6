"""Any module on the engine, in one line."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from tsengine.backends import forced
from tsengine.backends.torch_private import CAN_INSPECT_MODULES, is_exporting, lazy_disable
from tsengine.engine import Network
from tsengine.importers.layout import Layout, candidate_layouts
from tsengine.importers.torch.convert import EXAMPLE_ROWS
from tsengine.layers.architecture import Role
from tsengine.nn.classes import alias, subclass
from tsengine.nn.parts import runs_in
from tsengine.nn.paths import Paths

Module = TypeVar("Module", bound=nn.Module)


def accelerate(
    module: Module,
    example: object,
    *,
    layout: Layout | None = None,
    roles: Sequence[Role] | None = None,
) -> Module:
    """The same module with a faster `forward`. The two share their parameters, buffers, submodules,
    hooks, mode and attributes, and `module` itself goes on running in torch.

    A call runs as one op where that is exact and faster. Otherwise the module's own `forward` runs,
    with the parts that have a kernel fused. `explain` tells which.

    Args:
        example: A batch as the module takes it. Only one tensor can run as one op.
        layout: The example's axes, as for `from_torch`.
        roles: What each channel is in a rollout, as for `from_torch`.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    if isinstance(module, torch.jit.ScriptModule):  # no Python of it runs
        return module
    original = module._tsengine_paths.module if isinstance(module, Accelerated) else module
    rows = _first_rows(example, layout) if isinstance(example, Tensor) else None
    recurs = any(isinstance(part, nn.RNNBase) for part in original.modules())
    has_parts = CAN_INSPECT_MODULES and (recurs or any(map(runs_in, original.modules())))
    paths = Paths(original, rows, layout, roles, recurs, has_parts)
    paths.whole()
    return cast(Module, _accelerated(paths))


def _first_rows(example: Tensor, layout: Layout | None) -> Tensor:
    """The example is kept for reading the module again, and may be a whole data set."""
    if layout is not None:
        candidate_layouts(example, layout)
    if example.numel() == 0:
        raise ValueError(f"example must not be empty, got shape {list(example.shape)}")
    if example.dim():
        example = example[:, :EXAMPLE_ROWS] if layout == "TBC" else example[:EXAMPLE_ROWS]
    return example.detach().clone()


class Accelerated(nn.Module):
    """What `accelerate` mixes into a subclass of the module's own class."""

    # On the class, because the instance's `__dict__` is the original's.
    _tsengine_paths: ClassVar[Paths]
    _tsengine_class: ClassVar[type]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Another instance, such as a slice of a Sequential, is a plain module."""
        return cls._tsengine_class(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        paths = self._tsengine_paths
        if is_dynamo_compiling():
            # The compiler cannot trace the choice of path. It breaks its graph at a recurrent
            # module anyway, so only there is nothing lost by leaving the graph.
            if paths.recurs and not is_exporting():
                return _run_uncompiled(paths, args, kwargs)
            return super().forward(*args, **kwargs)
        # The size comes first, as a module that is too small for the op notices every check.
        small = args and type(args[0]) is Tensor and args[0].numel() < paths.least_values
        # A parametrization changes the original's class, which this one then no longer extends.
        if small and not forced() and type(paths.module) is self._tsengine_class:
            return super().forward(*args, **kwargs)
        return paths.run(args, kwargs)

    def to_network(self) -> Network:
        """A copy of the present weights, which computes what the module does in evaluation mode.

        Raises:
            UnsupportedModel: The engine's layers cannot compute what the module does.
        """
        return self._tsengine_paths.to_network()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _accelerated, (self._tsengine_paths,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        paths = copy.deepcopy(self._tsengine_paths, memo)
        # If the module refers back to this one, copying it has made the copy already.
        return memo[id(self)] if id(self) in memo else _accelerated(paths)

    def _replicate_for_data_parallel(self) -> Any:
        return self._tsengine_paths.module._replicate_for_data_parallel()


_run_uncompiled = lazy_disable(Paths.run)


class _Child:
    """Finds a submodule sooner than `Module.__getattr__`, which pays for the choice of path."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, module: nn.Module | None, kind: type) -> nn.Module | None:
        if module is None or self.name not in module._modules:
            raise AttributeError(self.name)
        return module._modules[self.name]


def _accelerated(paths: Paths) -> Accelerated:
    kind = type(paths.module)
    members: dict[str, Any] = {"_tsengine_paths": paths, "_tsengine_class": kind}
    if paths.least_values and kind.__getattr__ is nn.Module.__getattr__:
        members |= {name: _Child(name) for name in paths.module._modules if not hasattr(kind, name)}
    accelerated: type[Accelerated] = subclass(kind, members, Accelerated)
    return alias(paths.module, accelerated)

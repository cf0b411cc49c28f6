"""Any module on the engine, in one line."""

import copy
from typing import Any, ClassVar, TypeVar, cast

from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling, is_exporting

from tsengine.engine import Network
from tsengine.importers.layout import Layout, candidates
from tsengine.nn.parts import alias
from tsengine.nn.paths import Paths
from tsengine.ops import checks

Module = TypeVar("Module", bound=nn.Module)

#: An example is kept for reading the module again, and may be a whole data set.
_EXAMPLE_ROWS = 256


def accelerate(module: Module, example: Tensor, *, layout: Layout | None = None) -> Module:
    """The same module with a faster `forward`. The two share their parameters, buffers, submodules,
    hooks, mode and attributes, and `module` itself goes on running in torch.

    A call runs as one op where that is exact and faster. Otherwise the module's own `forward` runs,
    with the parts that have a kernel fused. `explain` tells which.

    Args:
        example: A batch as the module takes it.
        layout: The example's axes, as for `from_torch`.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    checks.check_tensor("example", example)
    if layout is not None:
        candidates(example, layout)
    if example.numel() == 0:
        raise ValueError(f"example must not be empty, got shape {list(example.shape)}")
    if example.dim():
        example = example[:, :_EXAMPLE_ROWS] if layout == "TBC" else example[:_EXAMPLE_ROWS]
    original = module._paths.module if isinstance(module, Accelerated) else module
    paths = Paths(original, example.detach().clone(), layout)
    paths.whole()
    return cast(Module, _accelerated(paths))


class Accelerated(nn.Module):
    """What `accelerate` mixes into a subclass of the module's own class."""

    _paths: ClassVar[Paths]  # on the class, because the instance's `__dict__` is the original's

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        paths = self._paths
        if is_dynamo_compiling():
            # The compiler cannot trace the choice of path. It breaks its graph at a recurrent
            # module anyway, so only there is nothing lost by leaving the graph.
            if paths.recurs and not is_exporting():
                return _run_uncompiled(paths, args, kwargs)
        elif self.__dict__ is paths.module.__dict__:  # not so in a slice or a replica
            return paths.run(args, kwargs)
        return super().forward(*args, **kwargs)

    def to_network(self) -> Network:
        """A copy of the present weights, which computes what the module does in evaluation mode.

        Raises:
            UnsupportedModel: The engine's layers cannot compute what the module does.
        """
        return self._paths.to_network()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        if self.__dict__ is self._paths.module.__dict__:
            return _accelerated, (self._paths,)
        return object.__new__, (type(self._paths.module),), self.__getstate__()

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Module:
        if self.__dict__ is self._paths.module.__dict__:
            return _accelerated(copy.deepcopy(self._paths, memo))
        return copy.deepcopy(alias(self, type(self._paths.module)), memo)


# torch.compiler.disable, without importing the compiler until it is in use.
_run_uncompiled = _disable_dynamo(Paths.run)


def _accelerated(paths: Paths) -> Accelerated:
    kind = type(paths.module)
    members = {"_paths": paths, "__module__": __name__}
    return alias(paths.module, type(kind.__name__, (Accelerated, kind), members))

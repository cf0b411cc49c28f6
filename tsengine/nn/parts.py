"""A module's own `forward`, with the parts that have a kernel fused.

It runs on a stand-in: an object of a subclass, on the very same `__dict__`, that hands out
stand-ins for its children. They are made as they are asked for and hold nothing of their own, so
the module is never changed and they are never out of date.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from torch import nn

from tsengine.nn import conv, recurrent
from tsengine.nn.classes import alias, subclass
from tsengine.nn.hooks import is_customised

RECURRENT = {nn.RNN: recurrent.RNN, nn.GRU: recurrent.GRU, nn.LSTM: recurrent.LSTM}
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def stand_in(module: nn.Module) -> nn.Module:
    kind = _stand_in_class(type(module))
    return module if kind is None else alias(module, kind)


def pool_of_run(layers: Sequence[Any]) -> int | None:
    """The pool's size, if the layers are a Conv1d, a ReLU and an AvgPool1d that can be fused."""
    if tuple(map(type, layers)) != (nn.Conv1d, nn.ReLU, nn.AvgPool1d):
        return None
    pool = layers[2]
    tiles = pool.stride == pool.kernel_size and pool.padding == (0,) and not pool.ceil_mode
    if not tiles or conv.padding_of(layers[0]) is None or any(map(is_customised, layers)):
        return None
    size: int = pool.kernel_size[0]
    return size


def reachable(module: nn.Module, name: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The module and those inside it that a stand-in can reach, each with its qualified name."""
    yield name, module
    if _stand_in_class(type(module)) is not None:
        for key, child in module.named_children():
            if not is_customised(child):
                yield from reachable(child, f"{name}.{key}" if name else key)


def runs_in(module: nn.Module) -> list[int]:
    """The positions at which a run of three layers is fused."""
    if not _is_plain_sequence(type(module)):
        return []
    layers = list(module._modules.values())
    return [start for start in range(len(layers)) if pool_of_run(layers[start : start + 3])]


def _is_plain_sequence(kind: type) -> bool:
    return issubclass(kind, nn.Sequential) and kind.forward is nn.Sequential.forward


def _hand_out(value: Any) -> Any:
    """A hook is given its module, and may know it by identity: such a child stays as it is."""
    if isinstance(value, nn.Module) and _stand_in_class(type(value)) and not is_customised(value):
        return stand_in(value)
    return value


def _run_in_sequence(self: nn.Sequential, input: Any) -> Any:
    layers: list[Any] = list(self._modules.values())
    position = 0
    while position < len(layers):
        layer = layers[position]
        starts_run = type(layer) is nn.Conv1d and conv.is_large_enough(layer, input)
        pool = starts_run and pool_of_run(layers[position : position + 3])
        if pool and (y := conv.fused(layer, pool, input)) is not None:
            input, position = y, position + 3
        else:
            input, position = _hand_out(layer)(input), position + 1
    return input


def _make_stand_in_class(kind: Any) -> type[nn.Module] | None:
    """None for the classes that are left as they are: torch's other layers, and the engine's."""
    if kind in RECURRENT:
        return RECURRENT[kind]
    if kind.__module__.startswith(("torch.", "tsengine.nn.")) and kind not in _CONTAINERS:
        return None

    methods: dict[str, Callable[..., Any]] = {
        "__getattr__": lambda self, name: _hand_out(kind.__getattr__(self, name))
    }
    if issubclass(kind, _CONTAINERS):
        methods["__getitem__"] = lambda self, key: _hand_out(kind.__getitem__(self, key))
        methods["__iter__"] = lambda self: map(_hand_out, kind.__iter__(self))
    if _is_plain_sequence(kind):
        methods["forward"] = _run_in_sequence
    stand_in_class: type[nn.Module] = subclass(kind, methods)
    return stand_in_class


_stand_in_class: Callable[[type], type[nn.Module] | None] = cache(_make_stand_in_class)

"""`deepcopy` shares functions, so a copy's `lambda h: self.head(h)` still calls the original."""

import copy
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from tsengine.backends.torch_private import tree_leaves, tree_map


def rebind(memo: dict[int, Any]) -> None:
    """Rebinds the closures of each copy in `deepcopy`'s `memo`, so that they use the copies."""
    for part in list(memo.values()):
        for name, value in getattr(part, "__dict__", {}).items():
            if any(map(_captures, tree_leaves(value))):
                vars(part)[name] = tree_map(partial(_rebound, memo=memo), value)


def _captures(value: object) -> bool:
    return isinstance(value, FunctionType) and bool(
        value.__closure__ or value.__defaults__ or _global_modules(value)
    )


def _global_modules(function: FunctionType) -> dict[str, nn.Module]:
    """As `model` is in a script's `call=lambda m, x: model(x)`."""
    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    return {name: value for name, value in named.items() if isinstance(value, nn.Module)}


def _rebound(function: Any, memo: dict[int, Any]) -> Any:
    if not _captures(function):
        return function
    if id(function) not in memo:
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copies = {n: memo[id(x)] for n, x in _global_modules(function).items() if id(x) in memo}
        scope = function.__globals__ | copies if copies else function.__globals__
        clone = FunctionType(function.__code__, scope, function.__name__, None, cells)
        memo[id(function)] = clone
        clone.__defaults__ = tuple(_copied(value, memo) for value in function.__defaults__ or ())
        clone.__kwdefaults__ = function.__kwdefaults__
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                cell.cell_contents = _copied(original.cell_contents, memo)
    return memo[id(function)]


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """Anything that is not a module, or a part of one, stays shared."""
    if isinstance(value.__self__ if isinstance(value, MethodType) else value, nn.Module):
        return copy.deepcopy(value, memo)
    return memo.get(id(value), _rebound(value, memo))

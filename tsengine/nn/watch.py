"""Notices when a module is no longer what it was, cheaply enough to ask at every call."""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from functools import partial
from inspect import isroutine
from itertools import repeat
from numbers import Number
from operator import is_
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tsengine.importers import UnsupportedModel

#: For each submodule's qualified name, the attributes that a call reads or writes.
Uses = Mapping[str, Collection[str]]

_CONSTANTS = (NoneType, Number, np.generic, str, bytes, range, slice, Enum, ModuleType)
_TORCH_CONSTANTS = (torch.dtype, torch.device)
#: A logger or a trainer leads to the whole process, and each value costs a call some 40 ns.
_MOST_VALUES = 500
_ABSENT = object()


class _Lookups:
    """What `look_up(owner, key)` gave, laid out so that `map` can ask again."""

    def __init__(self, look_up: Callable[[Any, Any, Any], Any]) -> None:
        self._look_up = look_up
        self._names: list[str] = []
        self._owners: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []

    def add(self, name: str, owner: Any, key: Any) -> Any:
        self._names.append(name)
        self._owners.append(owner)
        self._keys.append(key)
        self._values.append(self._look_up(owner, key, _ABSENT))
        return self._values[-1]

    def change(self) -> str | None:
        present = map(self._look_up, self._owners, self._keys, repeat(_ABSENT))
        same = list(map(is_, present, self._values))
        return None if all(same) else self._names[same.index(False)]


class Watch:
    """Holds on to every child, parameter and buffer, and to all that the attributes in `uses` lead
    to. Tensors must keep their values too, except those in `free`.

    Raises `UnsupportedModel` if one of those attributes could change unseen.
    """

    def __init__(self, module: nn.Module, uses: Uses, free: Collection[Tensor] = ()) -> None:
        self._seen = {id(value) for value in (*module.modules(), *free)}
        self._entries, self._attributes = _Lookups(dict.get), _Lookups(getattr)
        self._tables: list[dict[Any, Any]] = []
        self._table_names: list[str] = []
        self._collections: dict[str, tuple[Collection[Any], list[Any]]] = {}
        self._arrays: dict[str, tuple[np.ndarray[Any, Any], bytes]] = {}
        self._tensors: dict[str, tuple[Tensor, Tensor]] = {}
        for path, part in module.named_modules():
            name = f"self.{path}" if path else "self"
            for table in (part._parameters, part._buffers, part._modules):
                self._allowance = len(table)
                self._add_table(name, table)
            for key in uses.get(path, ()):
                self._add_use(f"{name}.{key}", part, key)
        self._sizes = list(map(len, self._tables))

    @property
    def tensors(self) -> list[Tensor]:
        """Those that must keep their values."""
        return [tensor for tensor, _ in self._tensors.values()]

    def change(self) -> str | None:
        """The name of something that has changed."""
        if name := self._entries.change() or self._attributes.change():
            return name
        if (sizes := list(map(len, self._tables))) != self._sizes:
            tables = zip(self._table_names, sizes, self._sizes, strict=True)
            return next(name for name, size, before in tables if size != before)
        for name, (items, before) in self._collections.items():
            if len(items) != len(before) or not all(map(is_, items, before)):
                return name
        # By value, since a version counter misses writes to `.data` and batch norm's updates.
        for name, (tensor, copy) in self._tensors.items():
            if tensor.device != copy.device or not torch.equal(tensor, copy):
                return name
        for name, (array, content) in self._arrays.items():
            if array.tobytes() != content:
                return name
        return None

    def _add_use(self, name: str, part: nn.Module, key: str) -> None:
        if key in part._parameters or key in part._buffers or key in part._modules:
            return
        kind, self._allowance = type(part), _MOST_VALUES
        is_torchs = kind.__module__.startswith("torch.nn.")
        if key in vars(part):
            self._visit(name, self._entries.add(name, vars(part), key))
        elif key == "forward" or not is_torchs:
            self._entries.add(name, vars(part), key)
            self._add_class_attribute(name, kind, key)

    def _add_class_attribute(self, name: str, kind: type, key: str) -> None:
        value = getattr(kind, key, _ABSENT)
        if value is getattr(kind, key, _ABSENT):  # a class method is bound anew each time
            self._attributes.add(name, kind, key)
            if not hasattr(value, "__get__"):
                self._visit(name, value)

    def _add_table(self, name: str, table: dict[Any, Any]) -> None:
        self._tables.append(table)
        self._table_names.append(name)
        for key in table:
            self._visit(f"{name}.{key}", self._entries.add(f"{name}.{key}", table, key))

    def _visit(self, name: str, value: Any) -> None:
        self._allowance -= 1
        if self._allowance < 0:
            raise UnsupportedModel(f"it uses too many values to watch for changes, such as {name}")
        constant = value is _ABSENT or isinstance(value, _CONSTANTS + _TORCH_CONSTANTS)
        if constant or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, Tensor) and value.layout is torch.strided:
            self._tensors[name] = value, value.detach().clone()
        elif isinstance(value, np.ndarray):
            self._arrays[name] = value, value.tobytes()
        elif isinstance(value, dict):
            self._add_table(name, value)
        elif isinstance(value, list | deque | set | tuple | frozenset):
            if not isinstance(value, tuple | frozenset):
                self._collections[name] = value, list(value)
            for position, item in enumerate(value):
                self._visit(f"{name}[{position}]", item)
        elif isroutine(value) or isinstance(value, partial):
            self._visit_callable(name, value)
        elif isinstance(value, type):
            for key in dir(value):
                if not key.startswith("_") and not isroutine(getattr(value, key, None)):
                    self._add_class_attribute(f"{name}.{key}", value, key)
        elif _keeps_all_in_its_dict(value):
            self._add_table(name, vars(value))
            self._visit(name, type(value))
        else:
            kind = type(value).__name__
            raise UnsupportedModel(f"it uses {name}, a {kind} that cannot be watched for changes")

    def _visit_callable(self, name: str, function: Any) -> None:
        if isinstance(function, FunctionType):
            for cell in function.__closure__ or ():
                self._visit(name, self._attributes.add(name, cell, "cell_contents"))
        for key in ("__self__", "__defaults__", "__kwdefaults__", "func", "args", "keywords"):
            self._visit(name, getattr(function, key, None))


def _keeps_all_in_its_dict(value: object) -> bool:
    """A module that is not a submodule has a mode and hooks, which nothing looks at."""
    slots = any(vars(kind).get("__slots__") for kind in type(value).__mro__)
    native = type(value).__module__.startswith("_")
    return hasattr(value, "__dict__") and not (
        slots or native or isinstance(value, nn.Module | Tensor)
    )

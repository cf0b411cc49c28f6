"""Notices when a module is no longer what it was, cheaply enough to ask at every call."""

from collections.abc import Collection
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

#: torch's bookkeeping. The mode and the hooks come and go, and are for the caller to look at.
_BOOKKEEPING = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs", "_all_weights"}
_BOOKKEEPING |= {"_flat_weights_names", "_reversed_padding_repeated_twice"}
_COMPILER_MARKS = {"_is_torch_compile", "_compiled_call_impl"}


class Watch:
    """Holds on to every child, parameter, buffer and attribute, and to what is in the lists, dicts
    and settings objects among them. Tensors must keep their values too, except those in `free`."""

    def __init__(self, module: nn.Module, free: Collection[Tensor] = ()) -> None:
        self._seen = set(map(id, free))
        self._tables: list[dict[Any, Any]] = []
        self._key_sets: list[tuple[str, set[Any]]] = []
        self._lists: dict[str, tuple[list[Any], list[Any]]] = {}
        self._arrays: dict[str, tuple[np.ndarray[Any, Any], bytes]] = {}
        self._tensors: dict[str, tuple[Tensor, Tensor]] = {}
        # One entry of a table at each position, laid out for `map`.
        self._names: list[str] = []
        self._owners: list[dict[Any, Any]] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._visit("self", module)
        self._sizes = list(map(len, self._tables))

    @property
    def tensors(self) -> list[Tensor]:
        """Those that must keep their values."""
        return [tensor for tensor, _ in self._tensors.values()]

    def change(self) -> str | None:
        """The name of something that has changed."""
        if not all(map(is_, map(dict.get, self._owners, self._keys), self._values)):
            entries = zip(self._names, self._owners, self._keys, self._values, strict=True)
            return next(name for name, owner, key, value in entries if owner.get(key) is not value)
        if (sizes := list(map(len, self._tables))) != self._sizes:
            for table, (name, keys) in zip(self._tables, self._key_sets, strict=True):
                if different := (table.keys() ^ keys) - _COMPILER_MARKS:
                    return f"{name}.{different.pop()}"
            self._sizes = sizes
        for name, (items, before) in self._lists.items():
            if len(items) != len(before) or not all(map(is_, items, before)):
                return name
        # By value, since a version counter misses writes to `.data` and batch norm's updates.
        for name, (tensor, copy) in self._tensors.items():
            if not tensor.is_cpu or not torch.equal(tensor, copy):
                return name
        for name, (array, content) in self._arrays.items():
            if array.tobytes() != content:
                return name
        return None

    def _visit(self, name: str, value: Any, in_object: bool = False) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, nn.Module):
            self._add_table(name, vars(value), skip=_BOOKKEEPING)
            for kind in ("_parameters", "_buffers", "_modules"):
                self._add_table(name, getattr(value, kind))
        elif isinstance(value, Tensor):
            if value.layout is torch.strided:
                self._tensors[name] = value, value.detach().clone()
        elif isinstance(value, np.ndarray):
            self._arrays[name] = value, value.tobytes()
        elif isinstance(value, dict):
            self._add_table(name, value, in_object)
        elif isinstance(value, list | tuple):
            if isinstance(value, list):
                self._lists[name] = value, list(value)
            for position, item in enumerate(value):
                self._visit(f"{name}[{position}]", item, in_object)
        # One object deep: a logger or a trainer would lead to the whole process.
        elif hasattr(value, "__dict__") and not (in_object or callable(value)):
            self._add_table(name, vars(value), in_object=True)

    def _add_table(
        self, name: str, table: dict[Any, Any], in_object: bool = False, skip: Collection[str] = ()
    ) -> None:
        self._tables.append(table)
        self._key_sets.append((name, set(table)))
        for key, value in table.items():
            if key not in skip:
                self._names.append(f"{name}.{key}")
                self._owners.append(table)
                self._keys.append(key)
                self._values.append(value)
                self._visit(f"{name}.{key}", value, in_object)

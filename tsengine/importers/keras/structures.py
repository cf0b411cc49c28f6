"""Tensors in lists, tuples and dicts, in Keras's order. Keras 3.0 has no `keras.tree`."""

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    if isinstance(structure, dict):
        return {key: map_leaves(function, structure[key]) for key in sorted(structure)}
    if isinstance(structure, list | tuple):
        items = [map_leaves(function, item) for item in structure]
        return items if isinstance(structure, list) else tuple(items)
    return function(structure)


def leaves(structure: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, structure)
    return found

"""Holds values that were read from JSON to the types that a dataclass declares."""

import math
import re
import reprlib
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

Record = TypeVar("Record")
_hints: Callable[[Any], dict[str, Any]] = cache(get_type_hints)
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can spell one, and UTF-8 cannot


def record(kind: type[Record], saved: dict[str, Any], **built: Any) -> Record:
    """A `kind` from `saved` fields, which are checked, and from `built` ones, which are not."""
    for field in fields(kind):  # type: ignore[arg-type]
        if field.name in saved and not _is(saved[field.name], _hints(kind)[field.name]):
            value = reprlib.repr(saved[field.name])
            raise TypeError(f"{kind.__name__}'s {field.name} cannot be {value}")
    return kind(**saved, **built)


def _is(value: Any, hint: Any) -> bool:
    """JSON has no tuples. An integer must fit 64 bits, and NaN is no float."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_is(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is dict:
        return type(value) is dict and all(_is(each, parts[1]) for each in value.values())
    if origin is list:
        return type(value) is list and all(_is(each, parts[0]) for each in value)
    if origin is tuple:
        return type(value) is list and len(value) == len(parts) and all(map(_is, value, parts))
    if type(value) is int:
        return hint in (int, float) and -(2**63) <= value < 2**63
    if type(value) is str:
        return hint is str and not _SURROGATE.search(value)
    return type(value) is hint and (hint is not float or not math.isnan(value))

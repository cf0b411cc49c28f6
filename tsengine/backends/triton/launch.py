"""Compiles and launches kernels.

Triton's own launcher specialises an integer on being 1, a multiple of 16 or small, and a pointer on
its alignment. Here every number has 64 bits and no pointer is assumed aligned, so a kernel
depends on its constants, its dtypes and which arguments are None, and on nothing else.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

from tsengine.backends.triton.language import INTERPRETED

_NUMBERS = {int: "i64", float: "fp64"}
_POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int64: "*i64"}
_WARPS_PER_PROCESSOR = 32  # what its 65,536 registers hold at 64 for each thread
_REGISTERS = 255  # all that a thread can have; left to itself, ptxas spills to get by with fewer
_INTERPRETED_PROGRAMS = 2  # few, so that small tests make a program take several tiles
_compiled: dict[object, Any] = {}


def launch(kernel: Any, programs: int, warps: int, on: torch.device, *arguments: Any) -> None:
    """Runs on the current stream of device `on`. Arguments may be nested in tuples."""
    if INTERPRETED:
        with np.errstate(all="ignore"):
            kernel[(programs,)](*_interpretable(arguments))
        return
    kinds = tuple(map(_kind, arguments))
    with torch.cuda.device(on):
        if (compiled := _compiled.get(key := (kernel.fn, warps, on, kinds))) is None:
            compiled = _compiled[key] = _compile(kernel, warps, kinds)
        compiled[programs, 1, 1](*arguments)


@cache
def resident_programs(on: torch.device, warps: int) -> int:
    """How many programs keep the device busy."""
    if on.type == "cpu":
        return _INTERPRETED_PROGRAMS
    processors: int = torch.cuda.get_device_properties(on).multi_processor_count
    return processors * (_WARPS_PER_PROCESSOR // warps)


def _kind(argument: Any) -> Any:
    """The name of its type, or itself if it is a constant."""
    if type(argument) in _NUMBERS:
        return _NUMBERS[type(argument)]
    if isinstance(argument, torch.Tensor):
        return _POINTERS[argument.dtype]
    return _like(argument, map(_kind, argument)) if isinstance(argument, tuple) else argument


def _compile(kernel: Any, warps: int, kinds: tuple[Any, ...]) -> Any:
    constants = {}

    def typed(kind: Any, *path: int) -> Any:
        if isinstance(kind, tuple):
            return _like(kind, (typed(part, *path, position) for position, part in enumerate(kind)))
        if isinstance(kind, str):
            return kind
        constants[path] = kind
        return "constexpr"

    signature = dict(zip(kernel.arg_names, typed(kinds), strict=True))
    # One stage: no load may move ahead of the barrier that it waits behind.
    options = {"num_warps": warps, "num_stages": 1, "enable_fp_fusion": True}
    options |= {"sanitize_overflow": False, "maxnreg": _REGISTERS}
    return triton.compile(ASTSource(kernel, signature, constants), options=options)


def _interpretable(argument: Any) -> Any:
    """The interpreter, too, would narrow a number to 32 bits."""
    from triton.runtime.interpreter import TensorHandle

    if type(argument) in _NUMBERS:
        dtype = tl.int64 if type(argument) is int else tl.float64
        return tl.tensor(TensorHandle(np.array([argument]), dtype), dtype)
    if isinstance(argument, tuple):
        return _like(argument, map(_interpretable, argument))
    return argument.detach() if isinstance(argument, torch.Tensor) else argument


def _like(model: tuple[Any, ...], parts: Iterator[Any]) -> tuple[Any, ...]:
    return tuple.__new__(type(model), parts)  # a named tuple keeps its names

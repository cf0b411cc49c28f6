"""All that the backend uses of Triton beyond its documented language. `pyproject.toml` caps Triton
at the newest version that this file is tested with."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

INTERPRETED: bool = triton.knobs.runtime.interpret
Function = TypeVar("Function", bound=Callable[..., Any])
Fields = TypeVar("Fields", bound=tuple[Any, ...])

_NUMBERS = {int: "i64", float: "fp64"}
_POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int64: "*i64"}


def device(function: Function, noinline: bool = False) -> Function:
    """`triton.jit` for a function or a method that kernels call."""
    jitted = triton.jit(function, noinline=noinline)
    if not INTERPRETED:
        return cast(Function, jitted)
    # The interpreter's own wrapper does not bind `self`, as a plain function does.
    return cast(Function, lambda *arguments, **options: jitted.rewrite()(*arguments, **options))


class CompileTimeValue(tl.core.base_value):  # type: ignore[misc]
    """An object that kernels take as a constant. They may call its `device` methods, and its
    plain ones, which run as the kernel is compiled."""

    __triton_builtin__ = True  # so that a kernel's annotations may name it

    @property
    def type(self) -> Any:
        return tl.core.constexpr_type(self)

    def _flatten_ir(self, handles: object) -> None:
        pass

    def _set_name(self, builder: object, name: str) -> None:
        pass


def updated(values: Fields, **changes: Any) -> Fields:
    """A named tuple's `_replace`, for kernels."""
    given: Any = values
    if INTERPRETED:
        return cast(Fields, given._replace(**changes))
    names = given.type.fields
    items = [changes.get(name, value) for name, value in zip(names, given, strict=True)]
    return cast(Fields, tl.tuple(items, tl.tuple_type([item.type for item in items], names)))


vars(updated)["__triton_builtin__"] = True


class Binary(NamedTuple):
    """A kernel that is loaded on the current device."""

    on_grid: Callable[[tuple[int, int, int]], Callable[..., None]]
    registers: int  # of each thread
    spills: int  # the registers that did not fit
    shared_memory: int  # in bytes


def kind_of(argument: Any) -> Any:
    """The name of its type, or itself if it is a constant.

    Triton's own launcher specialises an integer on being 1, a multiple of 16 or small, and a
    pointer on its alignment. Here every number has 64 bits and no pointer is assumed aligned.
    """
    if type(argument) in _NUMBERS:
        return _NUMBERS[type(argument)]
    if isinstance(argument, torch.Tensor):
        return _POINTERS[argument.dtype]
    return _like(argument, map(kind_of, argument)) if isinstance(argument, tuple) else argument


def compile_kernel(kernel: Any, kinds: tuple[Any, ...], **options: Any) -> Binary:
    constants = {}

    def typed(kind: Any, *path: int) -> Any:
        if isinstance(kind, tuple):
            return _like(kind, (typed(part, *path, position) for position, part in enumerate(kind)))
        if isinstance(kind, str):
            return kind
        constants[path] = kind
        return "constexpr"

    signature = dict(zip(kernel.arg_names, typed(kinds), strict=True))
    options |= {"sanitize_overflow": False}
    compiled = triton.compile(ASTSource(kernel, signature, constants), options=options)
    compiled[1, 1, 1]  # loads it, which tells its registers
    return Binary(
        compiled.__getitem__, compiled.n_regs, compiled.n_spills, compiled.metadata.shared
    )


def interpret_kernel(kernel: Any) -> Binary:
    def on_grid(grid: tuple[int, int, int]) -> Callable[..., None]:
        return np.errstate(all="ignore")(lambda *given: kernel[grid](*_interpretable(given)))

    return Binary(on_grid, 0, 0, 0)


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

"""Lets Triton kernels be written as classes.

A `Constant` is a description that the host builds and the compiler folds away. Its `device`
methods run on the GPU, so a driver calls `layer.forward(...)` on any layer without knowing it.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, dataclass_transform

import torch
import triton
import triton.language as tl

from tsengine.backends.triton.internals import (
    INTERPRETED,
    CompileTimeValue,
    Function,
    device,
    updated,
)

__all__ = ["INTERPRETED", "device", "updated"]

Class = TypeVar("Class")

kernel: Callable[[Callable[..., None]], Any] = triton.jit  # for what `launch.py` runs


def subroutine(function: Function) -> Function:
    """A `device` function that is not inlined, and so takes only scalars. That halves the time
    to compile a large kernel, but makes ptxas wait for each of its tensor-core products."""
    return device(function, noinline=True)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def constant(kind: type[Class]) -> type[Class]:
    """Makes a subclass of `Constant` from its fields."""
    return dataclass(frozen=True, eq=False, repr=False)(kind)


@constant
class Constant(CompileTimeValue):
    """A compile-time constant. Two with the same fields are equal."""

    @cached_property
    def _name(self) -> str:
        """Triton names functions by it, and finds compiled kernels by it on disk."""
        values = [getattr(self, part.name) for part in fields(self)]
        digest = hashlib.sha256(f"{_sources()}{values}".encode()).hexdigest()
        return f"{type(self).__name__}_{digest[:20]}"

    def __repr__(self) -> str:
        return self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._name == other._name


@cache
def _sources() -> str:
    """Triton does not see the methods that a kernel calls, and would miss a change to them."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@constant
class IntList(Constant):
    """A few distinct integers, such as the target channels."""

    entries: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.entries)

    @property
    def padded(self) -> int:
        return padded(self.size)

    @device
    def at(self, indices: tl.tensor) -> tl.tensor:
        found = indices
        for position in tl.static_range(len(self.entries)):
            if self.entries[position] != position:
                found = tl.where(indices == position, self.entries[position], found)
        return found

    @device
    def contains(self, values: tl.tensor) -> tl.tensor:
        found = values == self.entries[0]
        for position in tl.static_range(1, len(self.entries)):
            found = found | (values == self.entries[position])
        return found


def element_type(dtype: torch.dtype) -> tl.dtype:
    return tl.float32 if dtype == torch.float32 else tl.float64


def padded(size: int) -> int:
    """Each axis of a Triton tensor is a power of two."""
    return 1 << (size - 1).bit_length()


@device
def no_unroll(end: tl.constexpr, step: tl.constexpr = 1) -> tl.tensor:
    """A loop's end, hidden from LLVM, which would unroll the loop and keep a pointer for each
    iteration in registers. Grids have one axis, so it adds zero."""
    return end + tl.program_id(1) if end > step else tl.full((), end, tl.int32)


@device
def coalesced(start: tl.tensor, offsets: tl.tensor) -> tl.tensor:
    """Pointers that threads take in order, along the last axis first. Triton does that
    if it thinks them contiguous; and as no pointer is known to be aligned, no access widens.

    They must not be known to be all equal, or the hint would land on a scalar and fail to compile.
    """
    pointers = start + offsets
    if pointers.numel > 1:
        pointers = tl.max_contiguous(pointers, [1, 2] if len(pointers.shape) == 2 else [1, 2, 4])
    return pointers


@device
def store_synced(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """A store that the program reads back. Any thread may be the reader, so one barrier waits for
    those still reading the old values, and another for the new ones to be written."""
    tl.debug_barrier()
    tl.store(pointers, values, mask)
    tl.debug_barrier()


@device
def accumulate(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """Adds to memory that this program alone writes."""
    store_synced(pointers, tl.load(pointers, mask, 0.0) + values, mask)

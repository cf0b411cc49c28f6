"""The reference, C++ and Triton backends, and the choice among them."""

import os
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from torch import Tensor

from tsengine.backends import triton
from tsengine.backends.base import Backend
from tsengine.backends.cpu import CpuBackend, instruction_sets
from tsengine.backends.passes import PASSES
from tsengine.backends.reference import ReferenceBackend
from tsengine.errors import check_choice

__all__ = [
    "backend",
    "backend_for",
    "forced",
    "instruction_set",
    "instruction_sets",
]

_NAMES = ("reference", "cpu", "triton")
_REFERENCE = ReferenceBackend()
_Choice = tuple[str | None, CpuBackend]  # the forced backend if any, and the C++ kernels in use
_chosen: ContextVar[_Choice | None] = ContextVar("tsengine backend", default=None)


@cache
def _from_environment() -> _Choice:
    name = os.environ.get("TSENGINE_BACKEND") or None
    isa = os.environ.get("TSENGINE_ISA") or instruction_sets()[0]
    check_choice("TSENGINE_BACKEND", name, (*_NAMES, None))
    check_choice("TSENGINE_ISA on this machine", isa, instruction_sets())
    return name, CpuBackend(isa, frozenset(PASSES))


def _choice() -> _Choice:
    return _chosen.get() or _from_environment()


@contextmanager
def backend(
    name: str, *, isa: str | None = None, passes: Collection[str] | None = None
) -> Iterator[None]:
    """Forces "cpu", "triton" or "reference" on the calls in this block, and on their gradients.

    `isa` picks the C++ kernels' instruction set. `passes` lists the graph passes to run, of
    "prune", "merge", "fold", "stream" and "fuse". A backend that cannot run a call raises.

    >>> import tsengine as te
    >>> with te.backend("cpu", isa="baseline"):
    ...     te.instruction_set()
    'baseline'
    """
    check_choice("the backend", name, _NAMES)
    if isa is not None:
        check_choice("isa on this machine", isa, instruction_sets())
    if isinstance(passes, str):
        raise TypeError(f"passes must be a list of names, such as [{passes!r}]")
    enabled = _choice()[1].passes.enabled if passes is None else frozenset(passes)
    for one in enabled:
        check_choice("each of passes", one, PASSES)
    token = _chosen.set((name, CpuBackend(isa or instruction_set(), enabled)))
    try:
        yield
    finally:
        _chosen.reset(token)


def forced() -> str | None:
    """The backend that `backend` or TSENGINE_BACKEND forces, if any."""
    return _choice()[0]


def instruction_set() -> str:
    """The instruction set on which the C++ kernels run: the fastest, unless one is forced.

    >>> import tsengine as te
    >>> te.instruction_set() in te.instruction_sets()
    True
    """
    return _choice()[1].isa


def backend_for(tensor: Tensor) -> Backend:
    """The forced backend, or else the fastest one for the tensor's device."""
    name, cpu = _choice()
    if tensor.is_cpu and name in (None, "cpu"):
        return cpu
    if name == "triton" or (name is None and tensor.is_cuda):
        if triton.takes(tensor):
            return triton.load(cpu.passes.enabled)
        if name is None:
            warnings.warn(f"{triton.NEEDS}. Plain torch runs instead", RuntimeWarning, stacklevel=1)
    if name in (None, "reference"):
        return _REFERENCE
    message = f"the forced backend {name!r} has no kernels for tensors on {tensor.device}"
    raise RuntimeError(f"{message}: {triton.NEEDS}" if name == "triton" else message)

"""Compiles and launches kernels.

A kernel depends on its constants, its dtypes and which arguments are None, and on nothing else.
None runs on a caller's tensors before it has passed the check in `first_use.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from tsengine.backends.triton import internals
from tsengine.backends.triton.hardware import hardware_of

#: The interpreter compiles nothing, so there is nothing to distrust.
CHECKS_FIRST_USE = not internals.INTERPRETED
_ALL_REGISTERS = 255  # left to itself, ptxas spills to get by with fewer
_HARMLESS_SPILLS = 8  # so few are addresses that an outer loop uses


class Options(NamedTuple):
    warps: int
    registers: int = _ALL_REGISTERS  # for each thread, if the kernel then hardly spills
    cooperative: bool = False  # its programs wait for each other, so all must run at once


@dataclass(eq=False)
class Kernel:
    source: Any
    kinds: tuple[Any, ...]
    options: Options
    on: torch.device
    binary: internals.Binary | None = None
    resident_programs: int = 0  # how many keep the device busy
    passed: bool = False
    fault: str | None = None  # why it failed its check

    def compile(self) -> None:
        warps, registers, cooperative = self.options
        if internals.INTERPRETED:
            binary = internals.interpret_kernel(self.source)
        else:  # with one stage, no load moves ahead of the barrier that it waits behind
            options = {"num_warps": warps, "num_stages": 1, "launch_cooperative_grid": cooperative}
            build = partial(internals.compile_kernel, self.source, self.kinds, **options)
            with torch.cuda.device(self.on):
                binary = build(maxnreg=registers)
                if binary.spills > _HARMLESS_SPILLS and registers < _ALL_REGISTERS:
                    binary = build(maxnreg=_ALL_REGISTERS)
        used = warps, binary.registers, binary.shared_memory
        self.resident_programs, self.binary = hardware_of(self.on).resident_programs(*used), binary

    def launch(self, programs: int, *arguments: Any) -> None:
        """Runs on the current stream of its device."""
        assert self.binary is not None
        if self.on.type == "cpu" or self.on.index == torch.cuda.current_device():
            return self.binary.on_grid((programs, 1, 1))(*arguments)
        with torch.cuda.device(self.on):
            self.binary.on_grid((programs, 1, 1))(*arguments)


class Untrusted(Exception):
    """A kernel has not passed its check."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel


_kernels: dict[object, Kernel] = {}
_on_trial: ContextVar[Kernel | None] = ContextVar("tsengine kernel on trial", default=None)


def kernel_for(source: Any, options: Options, on: torch.device, plan: Any, *given: Any) -> Kernel:
    """The kernel that takes `plan` and arguments like these, which may be nested in tuples.

    The plan must settle the tensors' dtypes, and only the outer tuples may hold None.
    """
    types = [tuple(map(type, part)) if isinstance(part, tuple) else type(part) for part in given]
    if (kernel := _kernels.get(key := (source.fn, on, plan, *types))) is None:
        kinds = internals.kind_of((plan, *given))  # the same for a parameter as for a tensor
        new = Kernel(source, kinds, options, on, passed=not CHECKS_FIRST_USE)
        kernel = _kernels[key] = _kernels.setdefault((source.fn, on, kinds), new)
    if not (kernel.passed or kernel is _on_trial.get()):
        raise Untrusted(kernel)
    if kernel.binary is None:
        kernel.compile()
    return kernel


@contextmanager
def on_trial(kernel: Kernel) -> Iterator[None]:
    """Lets it run unchecked."""
    token = _on_trial.set(kernel)
    try:
        yield
    finally:
        _on_trial.reset(token)

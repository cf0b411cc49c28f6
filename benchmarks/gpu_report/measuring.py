"""A row of the report, how one of its runners is checked and timed, and the machine's ceilings."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.results import ENGINE, IN_A_GRAPH

_SAMPLING_MS = 60  # for a runner, within the counts below
_MIN_SAMPLES, _MAX_SAMPLES = 5, 200
_SLOW_MS = 400  # from here on the least count is 3, and from five times this it is 1


class Mismatch(Exception):
    """A result is further from the reference than is allowed."""


class Row(ABC):
    """A piece of work, and the runners that do it. Its data is made on first use."""

    name: str
    heavy: bool
    peers: tuple[str, ...]
    minor: tuple[str, ...] = ()  # those of them that are timed last

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @abstractmethod
    def prepare(self, runner: str) -> Callable:
        """A function that does the work, and returns the result."""

    @abstractmethod
    def error(self, result: Any) -> float:
        """As a share of what is allowed."""

    def facts(self) -> dict[str, Any]:
        """To be recorded with the engine's time."""
        return {}

    def describe(self) -> dict[str, Any]:
        peers = [peer for peer in self.peers if not peer.startswith("JAX") or find_spec("jax")]
        if self.machine.toy:  # on the CPU, the compilers take longer than all the rest
            peers = [peer for peer in peers if ENGINE in peer or not _compiles(peer)]
        runners = [ENGINE, *peers]
        compiled_by = {name: name.removesuffix(IN_A_GRAPH) for name in runners if _compiles(name)}
        described = {"name": self.name, "heavy": self.heavy, "minor": self.minor}
        return described | {"runners": runners, "compiled_by": compiled_by}


def _compiles(runner: str) -> bool:
    return runner.startswith((ENGINE, "torch.compile", "JAX"))


def measure(machine: Machine, row: Row, runner: str) -> dict[str, Any]:
    """The first call is checked, and warms up. The engine is not timed unless it agrees."""
    run = row.prepare(runner)
    error = row.error(run())
    if runner.startswith(ENGINE) and not error <= 1:
        raise Mismatch(f"the error is {error:.3g} times what is allowed")
    checked = {"status": "ok" if error <= 1 else "inexact"}
    checked["share_of_allowed_error"] = error if np.isfinite(error) else None
    return checked | times(machine, run)


def times(machine: Machine, run: Callable) -> dict[str, Any]:
    first = machine.milliseconds(run)
    if machine.toy or first > 5 * _SLOW_MS:
        samples = [first]
    elif first > _SLOW_MS:
        samples = [first, *(machine.milliseconds(run) for _ in range(2))]
    else:  # the first was more warming up
        count = min(max(_MIN_SAMPLES, int(_SAMPLING_MS / max(first, 1e-3))), _MAX_SAMPLES)
        samples = [machine.milliseconds(run) for _ in range(count)]
    low, median, high = np.percentile(samples, [10, 50, 90]).tolist()
    return {"median_ms": median, "p10_ms": low, "p90_ms": high, "samples": len(samples)}


def ceilings(machine: Machine) -> dict[str, Any]:
    """A large copy, counting bytes read and written, and large products without TF32."""
    source = torch.randn(machine.size(1 << 29, 1 << 10), device=machine.device)
    copy = torch.empty_like(source)

    def per_second(amount: int, run: Callable) -> float:
        run()
        return 1e3 * amount / times(machine, run)["median_ms"]

    def multiply_adds(dtype: torch.dtype) -> float:
        side = machine.size(8192, 16)
        a, b = torch.randn(2, side, side, dtype=dtype, device=machine.device)
        return per_second(side**3, lambda: a @ b)

    dtypes = (torch.float32, torch.float64)
    return {
        "copied_bytes_per_s": per_second(2 * source.nbytes, lambda: copy.copy_(source)),
        "multiply_adds_per_s": {str(dtype): multiply_adds(dtype) for dtype in dtypes},
    }

"""All that differs between timing on the CPU, on a GPU, and in Triton's interpreter."""

import platform
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch

import tsengine as te
from benchmarks.report.results import WITH_TF32, Machine
from benchmarks.running import roofline
from benchmarks.workloads.flops import Work

_LARGE = 1 << 29  # bytes, which no cache holds
_NAMES = {"avx2": "AVX2", "avx512": "AVX-512"}


class Cpu:
    def describe(self) -> Machine:
        named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        processor, isa = named[1] if named else platform.machine(), te.instruction_set()
        name = _NAMES.get(isa, isa)
        hardware = f"{processor} with {name}, {torch.get_num_threads()} threads"
        versions = _versions("torch", "jax", "onnxruntime", "pandas", "pyarrow")
        return Machine(name, "cpu", hardware, versions, *self._peaks())

    def running(self, runner: str) -> AbstractContextManager:
        return nullcontext()

    def seconds(self, run: Callable, calls: int) -> tuple[float, Any]:
        """The mean time of a call, and the last one's result."""
        started = time.perf_counter()
        for _ in range(calls - 1):
            run()
        result = run()
        return (time.perf_counter() - started) / calls, result

    def graph(self, run: Callable) -> Callable:
        """Warms `run` up, and returns a function that replays it. Here that is itself."""
        run()
        return run

    def tidy(self) -> bool:
        """Frees memory for other processes, and says whether this one is fit for more work."""
        return True

    def roofline(self, work: Work) -> tuple[float, str]:
        """The least seconds that the peaks allow, and which of the two bounds them."""
        arithmetic = work.multiply_adds / self._multiply_adds_per_second(work.dtype)
        return max((arithmetic, "FMA"), (work.bytes / self._bytes_per_second(work.bytes), "memory"))

    def _peaks(self) -> tuple[float, float]:
        flops = 2 * self._multiply_adds_per_second(torch.float32)
        return flops / 1e9, self._bytes_per_second(_LARGE) / 1e9

    def _multiply_adds_per_second(self, dtype: torch.dtype) -> float:
        return roofline.multiply_adds_per_second(dtype.itemsize)

    def _bytes_per_second(self, size: int) -> float:
        return roofline.bytes_per_second(size)


class Interpreter(Cpu):
    """A GPU's rows and runners at toy sizes, to try a run's logic without a GPU."""

    def describe(self) -> Machine:
        hardware = "Triton's interpreter, whose times say nothing about a GPU"
        return Machine("Toy", "interpreter", hardware, _versions("torch", "triton", "jax"))

    @contextmanager
    def running(self, runner: str) -> Iterator[None]:
        torch.backends.cudnn.allow_tf32 = WITH_TF32 in runner  # which is its default
        with te.backend("triton"):  # neither the rule on sizes nor a fallback may stand in
            yield

    def _multiply_adds_per_second(self, dtype: torch.dtype) -> float:
        return _product_rate(self, "cpu", 16, dtype)

    def _bytes_per_second(self, size: int) -> float:
        return _copy_rate(self, "cpu", 1 << 10)


class Cuda(Interpreter):
    def __init__(self) -> None:
        torch.backends.cuda.matmul.allow_tf32 = False
        self._side = torch.cuda.Stream()

    def describe(self) -> Machine:
        card = torch.cuda.get_device_name()
        versions = _versions("torch", "triton", "jax")
        versions |= {"CUDA": torch.version.cuda, "cuDNN": str(torch.backends.cudnn.version())}
        name = card.removeprefix("NVIDIA ").split()[0]
        return Machine(name, "cuda", card, versions, *self._peaks())

    def seconds(self, run: Callable, calls: int) -> tuple[float, Any]:
        """Each call finds the device idle, so the host's part of it counts too."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        total = 0.0
        for _ in range(calls):
            result = None
            torch.cuda.synchronize()
            start.record()
            result = run()
            end.record()
            end.synchronize()
            total += start.elapsed_time(end)
        return total / calls / 1e3, result

    def graph(self, run: Callable) -> Callable:
        self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            for _ in range(2):
                run()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        # By default, a call from one of JAX's threads would spoil the capture.
        with torch.cuda.graph(graph, stream=self._side, capture_error_mode="thread_local"):
            results = run()

        def replay(keeps_alive: Callable = run) -> Any:  # the graph reads the tensors of `run`
            graph.replay()
            return results

        return replay

    def tidy(self) -> bool:
        try:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        except RuntimeError:  # a fault on the device, which lasts as long as the process
            return False
        # A failed capture leaves its stream current.
        return torch.cuda.current_stream() == torch.cuda.default_stream()

    def _multiply_adds_per_second(self, dtype: torch.dtype) -> float:
        return _product_rate(self, "cuda", 8192, dtype)

    def _bytes_per_second(self, size: int) -> float:
        return _copy_rate(self, "cuda", _LARGE)


DEVICES = {"cpu": Cpu, "cuda": Cuda, "interpreter": Interpreter}


@cache
def _product_rate(device: Cpu, place: str, side: int, dtype: torch.dtype) -> float:
    a, b = torch.randn(2, side, side, dtype=dtype, device=place)
    return side**3 / min(device.seconds(lambda: a @ b, 1)[0] for _ in range(5))


@cache
def _copy_rate(device: Cpu, place: str, values: int) -> float:
    """Of the bytes read and written."""
    source, copy = torch.randn(2, values, device=place)
    return (
        2 * source.nbytes / min(device.seconds(lambda: copy.copy_(source), 1)[0] for _ in range(5))
    )


def _versions(*packages: str) -> dict[str, str]:
    installed = {package.name: package.version for package in distributions()}
    found = {name: installed[name] for name in packages if name in installed}
    return {"Python": platform.python_version()} | found

"""All that differs between a GPU and the toy, which runs the same work in Triton's interpreter."""

import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import tsengine as te


class Machine:
    """The toy. It has no streams or graphs, so it calls what they would run."""

    device, toy = "cpu", True

    def size(self, real: Any, toy: Any) -> Any:
        return toy if self.toy else real

    def describe(self) -> dict[str, Any]:
        names = ("torch", "triton", "jax", "numpy", "tsengine")
        versions = {"Python": platform.python_version()} | {name: _version(name) for name in names}
        return {
            "device": "Triton's interpreter, not a GPU",
            "memory_gb": 0,
            "host": {"processor": _processor(), "cores": len(os.sched_getaffinity(0))},
            "versions": versions,
            "package": str(Path(te.__file__).parent),
        }

    def milliseconds(self, run: Callable) -> float:
        began = time.perf_counter()
        run()
        return 1e3 * (time.perf_counter() - began)

    def graph(self, run: Callable) -> Callable:
        """Runs `run` to warm it up, and returns a function that replays it."""
        run()
        return run

    @contextmanager
    def late_side_stream(self) -> Iterator[None]:
        """Work queued here starts late, so a kernel that strays to another stream is early."""
        yield

    @contextmanager
    def never_waiting(self) -> Iterator[None]:
        """torch raises where the host would wait for the device."""
        yield

    def wait(self) -> None:
        """Until the device is idle."""

    def tidy(self) -> bool:
        """Frees memory for other processes, and says whether this one is fit for more work."""
        return True


class Gpu(Machine):
    device, toy = "cuda", False

    def __init__(self) -> None:
        torch.backends.cuda.matmul.allow_tf32 = False
        self._side = torch.cuda.Stream()

    def describe(self) -> dict[str, Any]:
        card, described = torch.cuda.get_device_properties(0), super().describe()
        described["versions"] |= {
            "CUDA": torch.version.cuda,
            "cuDNN": torch.backends.cudnn.version(),
        }
        driver = Path("/proc/driver/nvidia/version")
        return described | {
            "device": card.name,
            "memory_gb": round(card.total_memory / 2**30, 1),
            "multiprocessors": card.multi_processor_count,
            "capability": f"{card.major}.{card.minor}",
            "driver": driver.read_text().partition("\n")[0] if driver.exists() else None,
        }

    def milliseconds(self, run: Callable) -> float:
        """The device starts idle, so the host's part of a call counts too."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.wait()
        start.record()
        run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    def graph(self, run: Callable) -> Callable:
        self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            for _ in range(2):
                run()
        self.wait()
        graph = torch.cuda.CUDAGraph()
        # By default, a call from one of JAX's threads would spoil the capture.
        with torch.cuda.graph(graph, stream=self._side, capture_error_mode="thread_local"):
            results = run()

        def replay(keeps_alive: Callable = run) -> Any:  # the graph reads the tensors of `run`
            graph.replay()
            return results

        return replay

    @contextmanager
    def late_side_stream(self) -> Iterator[None]:
        self.wait()
        with torch.cuda.stream(self._side):
            torch.cuda._sleep(500_000_000)  # cycles
            yield
        self.wait()

    @contextmanager
    def never_waiting(self) -> Iterator[None]:
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def wait(self) -> None:
        torch.cuda.synchronize()

    def tidy(self) -> bool:
        try:
            self.wait()
            torch.cuda.empty_cache()
        except RuntimeError:  # a fault on the device, which lasts as long as the process
            return False
        return (
            torch.cuda.current_stream() == torch.cuda.default_stream()
        )  # not, after a failed capture


def choose(toy: bool) -> Machine:
    return Machine() if toy else Gpu()


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())

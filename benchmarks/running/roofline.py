"""A CPU's peak FMA rate and memory bandwidth."""

import ctypes
import subprocess
import timeit
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

_ITERATIONS, _REPEATS = 2_000_000, 40


@cache
def multiply_adds_per_second(bytes_each: int) -> float:
    arguments = (bytes_each, ctypes.c_long(_ITERATIONS), torch.get_num_threads())
    loop = _peak_loop()
    return loop(*arguments) / _best_seconds(lambda: loop(*arguments))


def bytes_per_second(size: int) -> float:
    """Read and written by a copy that moves about `size` bytes, and so fits the same cache.

    A smaller copy than 1 MB would time its own call.
    """
    return _copy_rate(max(20, size.bit_length() - 1))


@cache
def _copy_rate(bits: int) -> float:
    source, copy = torch.ones(2, 2**bits // 8)
    return 2**bits / _best_seconds(lambda: copy.copy_(source))


def _best_seconds(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=_REPEATS))


@cache
def _peak_loop() -> Callable[..., float]:
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    with TemporaryDirectory() as folder:
        library = f"{folder}/roofline.so"
        subprocess.run(
            ["g++", *flags, Path(__file__).with_suffix(".cpp"), "-o", library], check=True
        )
        loop = ctypes.CDLL(library).multiply_adds
    loop.restype = ctypes.c_double
    return loop

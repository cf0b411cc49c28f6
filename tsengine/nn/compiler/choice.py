"""Whether a region should run on the engine."""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tsengine.backends import forced
from tsengine.nn import crossover, gpu_crossover
from tsengine.nn.compiler.region import Region

Runner = Callable[..., Sequence[Any]]

#: In a training loop, with its caches cold, the engine's call costs more than it does here, and
#: Dynamo's guards come on top. So it must save this share of torch's time, and also these seconds.
_LEAST_GAIN, _CALL_SECONDS, _TRAINING_CALL_SECONDS = 0.1, 8e-6, 45e-6
_ROUNDS, _TIMING_SECONDS = 12, 0.1  # it stops at whichever comes first
_LONG_SECONDS = 0.1  # a call that takes longer is timed once, as warming up hardly matters to it
_TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-8}  # of the largest output


class Verdict(NamedTuple):
    fuses: bool
    reason: str
    saved: float = math.inf  # seconds


def by_rule(region: Region, batch: int, dtype: torch.dtype, on_cpu: bool) -> Verdict | None:
    """None where timing decides. That would wait for a GPU, and differ from run to run."""
    if forced():
        return Verdict(True, "the backend is forced")
    if not on_cpu:
        if batch < gpu_crossover.for_network(region.graph):
            return Verdict(False, gpu_crossover.why_torch(region.graph))
        return Verdict(True, "it is expected to be faster")
    if torch.are_deterministic_algorithms_enabled():
        fuses = batch >= crossover.for_network(region.graph, dtype, region.trains, batch)
        return Verdict(fuses, f"{'it' if fuses else 'torch'} is expected to be faster")
    return None


def by_timing(region: Region, inputs: Sequence[Tensor]) -> Verdict:
    count = len(region.outputs)
    ours, theirs = (run(*inputs)[:count] for run in (region, region.in_torch))
    if not all(map(_agree, ours, theirs)):
        return Verdict(False, "it amplifies rounding errors")

    def in_torch(*inputs: Tensor) -> list[Tensor]:
        """With only the results that are differentiated."""
        return list(compress(region.in_torch(*inputs), region.reached))

    def fused(*inputs: Tensor) -> list[Tensor]:
        return list(compress(region(*inputs), region.reached))

    return race(fused, in_torch, lambda: inputs, _LEAST_GAIN)


def race(
    ours: Runner, theirs: Runner, new_inputs: Callable[[], Sequence[Any]], least_gain: float = 0
) -> Verdict:
    """Takes the best of a few alternating calls, each with its backward pass if it has one."""
    best, deadline = [math.inf] * 2, perf_counter() + _TIMING_SECONDS
    for done in range(_ROUNDS):
        for n, run in enumerate((ours, theirs)):
            inputs = new_inputs()
            start = perf_counter()
            _backward(run(*inputs), inputs)
            best[n] = min(best[n], perf_counter() - start)
        if perf_counter() > deadline and (done or best[1] > _LONG_SECONDS):
            break
    overhead = _TRAINING_CALL_SECONDS if torch.is_grad_enabled() else _CALL_SECONDS
    saved = best[1] - best[0] - overhead
    times = f"it takes {1e6 * best[0]:,.0f} µs, and torch {1e6 * best[1]:,.0f} µs"
    return Verdict(saved > least_gain * best[1], times, saved)


def _backward(results: Sequence[Any], inputs: Sequence[Any]) -> None:
    trained, leaves = (
        [x for x in values if isinstance(x, Tensor) and x.requires_grad]
        for values in (results, inputs)
    )
    if trained and leaves and torch.is_grad_enabled():
        torch.autograd.grad(trained, leaves, [y.detach() for y in trained], allow_unused=True)


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    largest = float(theirs.detach().nan_to_num(0, 0, 0).abs().max())
    return ours.allclose(theirs, rtol=0, atol=_TOLERANCE[ours.dtype] * largest, equal_nan=True)

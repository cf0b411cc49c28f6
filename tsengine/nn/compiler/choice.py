"""Whether a region should run on the engine."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

import torch
from torch import Tensor

from tsengine.backends import forced
from tsengine.nn import crossover, gpu_crossover
from tsengine.nn.compiler.region import Region

Runner = Callable[..., Sequence[Tensor]]

#: In a training loop, with its caches cold, the engine's call costs more than it does here, and
#: Dynamo's guards come on top. So it must save this share of torch's time, and also these seconds.
_LEAST_GAIN, _CALL_SECONDS, _TRAINING_CALL_SECONDS = 0.1, 8e-6, 25e-6
_ROUNDS, _TIMING_SECONDS = 12, 0.1  # it stops at whichever comes first
_TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-8}  # of the largest output


class Verdict(NamedTuple):
    fuses: bool
    reason: str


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
    """Takes the best of a few alternating calls, each with its backward pass if it has one."""
    runners: list[Runner] = [region, region.in_torch]
    count = len(region.outputs)
    ours, theirs = (_step(run, inputs, count) for run in runners)  # this also warms them up
    if not all(map(_agree, ours, theirs)):
        return Verdict(False, "it amplifies rounding errors")
    best, deadline = [float("inf")] * 2, perf_counter() + _TIMING_SECONDS
    for _ in range(_ROUNDS):
        for n, run in enumerate(runners):
            start = perf_counter()
            _step(run, inputs, count)
            best[n] = min(best[n], perf_counter() - start)
        if perf_counter() > deadline:
            break
    overhead = _TRAINING_CALL_SECONDS if region.trains else _CALL_SECONDS
    fuses = best[0] + overhead < (1 - _LEAST_GAIN) * best[1]
    return Verdict(fuses, f"it takes {1e6 * best[0]:,.0f} µs, and torch {1e6 * best[1]:,.0f} µs")


def _step(run: Runner, inputs: Sequence[Tensor], count: int) -> Sequence[Tensor]:
    outputs = run(*inputs)[:count]
    if trained := [y for y in outputs if y.requires_grad and torch.is_grad_enabled()]:
        leaves = [x for x in inputs if x.requires_grad]
        torch.autograd.grad(trained, leaves, [y.detach() for y in trained], allow_unused=True)
    return outputs


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    largest = float(theirs.detach().nan_to_num(0, 0, 0).abs().max())
    return ours.allclose(theirs, rtol=0, atol=_TOLERANCE[ours.dtype] * largest, equal_nan=True)

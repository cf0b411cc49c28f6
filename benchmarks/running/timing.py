"""The timing loop: one round of one runner, after a check of its result."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.cases.base import CheckedRow, Row
from benchmarks.report.results import ENGINE, IN_A_GRAPH, WITH_TF32
from benchmarks.running.devices import Cpu

_SAMPLE_SECONDS = 0.001  # shorter calls are timed several to a sample, so that the clock is no cost
_WARM_UP = 0.1  # of a round, in which the last runner's threads stop spinning and caches refill
_MIN_SAMPLES = 3  # in a round, unless a call takes longer than:
_SLOW_SECONDS = 0.25


class Mismatch(Exception):
    """A result is further from the reference than is allowed."""


def sample(device: Cpu, run: Callable, seconds: float) -> tuple[list[float], Any]:
    """The seconds of a call in each sample of a round, and the last result."""
    each, result = device.seconds(run, 1)
    if each > _SLOW_SECONDS:
        return [each], result
    del result  # or the next would take fresh memory
    if calls := int(_WARM_UP * seconds / each):
        each = device.seconds(run, calls)[0]
    calls, samples = math.ceil(_SAMPLE_SECONDS / each), []
    while True:
        each, result = device.seconds(run, calls)
        samples.append(each)
        if len(samples) >= _MIN_SAMPLES and calls * sum(samples) >= seconds:
            return samples, result
        del result


class RowTimer:
    """One row's data and runners, from its first round to its last."""

    def __init__(self, row: Row, device: Cpu) -> None:
        self._row, self._device = copy.deepcopy(row), device
        self._runners: dict[str, Callable] = {}
        torch.manual_seed(0)
        self._row.set_up()

    def compile(self, runner: str) -> dict[str, Any]:
        """Fills the compilers' caches on disk."""
        with torch.set_grad_enabled(self._row.autograd), self._device.running(runner):
            return {"first_call_s": self._first_call(runner)[2]}

    def time(self, runner: str, seconds: float) -> dict[str, Any]:
        row, device, answer = self._row, self._device, {}
        with torch.set_grad_enabled(row.autograd), device.running(runner):
            if not (run := self._runners.get(runner)):
                run, result, answer["first_call_s"] = self._first_call(runner)
                answer["inexact"] = self._is_inexact(runner, result)
                answer["warmed_up"] = not row.slow
                del result
            if row.slow:
                each, result = device.seconds(run, 1)
                samples = [each]
            else:
                samples, result = sample(device, run, seconds)
        if row.rounds > 1:
            self._runners[runner] = run
        if runner == ENGINE and "first_call_s" in answer and (work := row.work):
            floor, answer["limit"] = device.roofline(work)
            answer["floor_s"] = floor / row.models
        figures = {name: float(value) for name, value in row.figures(runner, result).items()}
        return answer | {"seconds": samples, "models": row.models_of(runner), "figures": figures}

    def _first_call(self, runner: str) -> tuple[Callable, Any, float]:
        """The runner, its result, and the seconds for both. A slow one is not called."""
        started, plain = (
            time.perf_counter(),
            runner.removesuffix(IN_A_GRAPH).removesuffix(WITH_TF32),
        )
        if runner.endswith(IN_A_GRAPH):
            run = self._row.captured(plain, self._device.graph)
        else:
            run = self._row.prepare(plain)
        result = None if self._row.slow else self._device.seconds(run, 1)[1]
        return run, result, time.perf_counter() - started

    def _is_inexact(self, runner: str, result: Any) -> bool:
        """On a GPU such a peer still counts, so that cuDNN's rounding argues no rival away."""
        if not isinstance(self._row, CheckedRow) or (error := self._row.error(runner, result)) <= 1:
            return False
        if runner.startswith(ENGINE) or type(self._device) is Cpu:
            raise Mismatch(f"it is off the reference by {error:.3g} times the tolerance")
        return True

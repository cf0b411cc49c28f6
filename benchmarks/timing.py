"""Times rows on pytest-benchmark. A test is one round of one runner."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
import pytest
import torch

from benchmarks import roofline
from benchmarks.cases.base import CheckedRow, Row
from benchmarks.report.results import ENGINE, Record, Timing

# A peer that takes this long, and twice as long as another, gets no more rounds.
_SLOW_SECONDS = 0.25


@dataclass
class Runner:
    run: Callable[[], Any]
    first_call: float  # seconds, with its set-up
    samples: list[float] = field(default_factory=list)
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


class RowTimer:
    """One row's data and runners, from its first round to its last."""

    def __init__(self, row: Row) -> None:
        self.row = copy.deepcopy(row)
        self._runners: dict[str, Runner] = {}
        self._failed: set[str] = set()
        torch.manual_seed(0)
        self.row.set_up()
        self._roofline = roofline.minimum_time(work) if (work := self.row.work) else None

    def run_round(self, name: str, benchmark: Any) -> None:
        if name in self._failed or ENGINE in self._failed:
            pytest.skip("it has failed, or tsengine has")
        if reason := self.row.unsupported(name) or self._too_slow(name):
            pytest.skip(reason)
        self._failed.add(name)  # until it succeeds
        with torch.set_grad_enabled(self.row.autograd):
            runner = self._runners.pop(name, None) or self._checked_runner(name)
            once = self.row.slow or min([runner.first_call, *runner.samples]) > _SLOW_SECONDS
            result = benchmark.pedantic(runner.run) if once else benchmark(runner.run)
        for figure, value in self.row.figures(name, result).items():
            runner.figures[figure].append(float(value))
        runner.samples += benchmark.stats.stats.data
        self._runners[name] = runner
        self._failed.remove(name)

    def record(self) -> Record | None:
        """None if tsengine failed on this row."""
        if ENGINE not in self._runners:
            return None
        row, (seconds, limit) = self.row, self._roofline or (None, None)
        timings = {name: self._timing(name) for name in row.runners if name in self._runners}
        floor_ms = seconds and 1e3 * seconds / row.models
        absent = [*row.omitted, *sorted(self._failed)]
        return Record(row.section, row.name, timings, floor_ms, limit, absent)

    def _checked_runner(self, name: str) -> Runner:
        started = time.perf_counter()
        run = self.row.prepare(name)
        result = None if self.row.slow else run()
        runner = Runner(run, time.perf_counter() - started)
        if isinstance(self.row, CheckedRow) and not (error := self.row.error(name, result)) <= 1:
            pytest.fail(f"{name} is off the reference by {error:.3g} times the tolerance", False)
        return runner

    def _too_slow(self, name: str) -> str | None:
        if name == ENGINE or name not in self._runners:
            return None
        best = min(self._timing(peer).median_ms for peer in self._runners if peer != ENGINE)
        is_slow = median(self._runners[name].samples) > _SLOW_SECONDS
        return (
            "another peer is far faster"
            if is_slow and self._timing(name).median_ms > 2 * best
            else None
        )

    def _timing(self, name: str) -> Timing:
        runner = self._runners[name]
        low, middle, high = np.percentile(runner.samples, [10, 50, 90]).tolist()
        compiling = max(0, runner.first_call - (0 if self.row.slow else middle))
        ms = [1e3 * seconds / self.row.models_of(name) for seconds in (middle, low, high)]
        figures = {figure: median(values) for figure, values in runner.figures.items()}
        return Timing(*ms, len(runner.samples), compiling, figures)


class Plugin:
    """A pytest plugin. Runners are interleaved, so that machine noise affects them alike."""

    def __init__(self, rows: list[Row], on_record: Callable[[Record], None]) -> None:
        self._rows, self._on_record = rows, on_record
        self._row: Row | None = None
        self._timer: RowTimer | None = None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        cases = [
            pytest.param(row, runner, id=f"{row.label}; {runner}; round {number + 1}")
            for row in self._rows
            for number in range(row.rounds)
            for runner in row.runners
        ]
        metafunc.parametrize(("row", "runner"), cases)

    @pytest.fixture
    def timer(self, row: Row) -> RowTimer:
        if self._timer is None or row is not self._row:
            self.pytest_sessionfinish()
            self._row, self._timer = row, RowTimer(row)
        return self._timer

    def pytest_keyboard_interrupt(self) -> None:
        self._timer = None  # its fastest peer may not have run

    def pytest_sessionfinish(self) -> None:
        if self._timer and (record := self._timer.record()):
            self._on_record(record)
        self._timer = None


def test_round(benchmark: Any, timer: RowTimer, runner: str) -> None:
    benchmark.group = timer.row.label
    timer.run_round(runner, benchmark)

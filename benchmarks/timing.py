"""Times rows on pytest-benchmark. A test is one turn of one runner."""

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

from benchmarks import limits
from benchmarks.report.results import ENGINE, Record, Timing
from benchmarks.rows.base import Race, Row

# A peer that takes this long, and twice as long as another, is not worth more turns.
_SLOW_SECONDS = 0.25


@dataclass
class Runner:
    run: Callable[[], Any]
    first_call: float  # seconds, with all its preparing
    samples: list[float] = field(default_factory=list)
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


class Heat:
    """One row's data and runners, while they take their turns."""

    def __init__(self, row: Row) -> None:
        self.row = copy.deepcopy(row)
        self._runners: dict[str, Runner] = {}
        self._failed: set[str] = set()
        torch.manual_seed(0)
        self.row.set_up()
        self._floor = limits.floor(work) if (work := self.row.work) else None

    def take_turn(self, name: str, benchmark: Any) -> None:
        if name in self._failed or ENGINE in self._failed:
            pytest.skip("it has failed, or tsengine has")
        if reason := self.row.lacks(name) or self._outpaced(name):
            pytest.skip(reason)
        self._failed.add(name)  # until it is through
        with torch.set_grad_enabled(self.row.autograd):
            runner = self._runners.pop(name, None) or self._admitted(name)
            once = self.row.long or (runner.samples and runner.samples[0] > _SLOW_SECONDS)
            result = benchmark.pedantic(runner.run) if once else benchmark(runner.run)
        for figure, value in self.row.figures(name, result).items():
            runner.figures[figure].append(float(value))
        runner.samples += benchmark.stats.stats.data
        self._runners[name] = runner
        self._failed.remove(name)

    def record(self) -> Record | None:
        """Nothing is on record for a row that the engine has not passed."""
        if ENGINE not in self._runners:
            return None
        row, (seconds, limit) = self.row, self._floor or (None, None)
        timings = {name: self._timing(name) for name in row.runners if name in self._runners}
        floor_ms = seconds and 1e3 * seconds / row.models
        bars, absent = (row.target, row.aim, row.against), [*row.omitted, *sorted(self._failed)]
        return Record(row.section, row.name, timings, *bars, floor_ms, limit, absent)

    def _admitted(self, name: str) -> Runner:
        started = time.perf_counter()
        run = self.row.prepare(name)
        result = None if self.row.long else run()
        runner = Runner(run, time.perf_counter() - started)
        if isinstance(self.row, Race) and not (error := self.row.error(name, result)) <= 1:
            pytest.fail(
                f"{name} is {error:.3g} times as far from the reference as is allowed", False
            )
        return runner

    def _outpaced(self, name: str) -> str | None:
        if name == ENGINE or name not in self._runners or name == self.row.against:
            return None
        best = min(self._timing(peer).median_ms for peer in self._runners if peer != ENGINE)
        slow = median(self._runners[name].samples) > _SLOW_SECONDS
        return (
            "another peer is far ahead"
            if slow and self._timing(name).median_ms > 2 * best
            else None
        )

    def _timing(self, name: str) -> Timing:
        runner = self._runners[name]
        low, middle, high = np.percentile(runner.samples, [10, 50, 90]).tolist()
        compiling = max(0, runner.first_call - (0 if self.row.long else middle))
        ms = [1e3 * seconds / self.row.models_of(name) for seconds in (middle, low, high)]
        figures = {figure: median(values) for figure, values in runner.figures.items()}
        return Timing(*ms, len(runner.samples), compiling, figures)


class Session:
    """A pytest plugin. Runners take turns, so that a slow spell does not fall on one alone."""

    def __init__(self, rows: list[Row], on_record: Callable[[Record], None]) -> None:
        self._rows, self._on_record = rows, on_record
        self._row: Row | None = None
        self._heat: Heat | None = None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        turns = [
            pytest.param(row, runner, id=f"{row.label}; {runner}; turn {turn + 1}")
            for row in self._rows
            for turn in range(row.turns)
            for runner in row.runners
        ]
        metafunc.parametrize(("row", "runner"), turns)

    @pytest.fixture
    def heat(self, row: Row) -> Heat:
        if self._heat is None or row is not self._row:
            self.pytest_sessionfinish()
            self._row, self._heat = row, Heat(row)
        return self._heat

    def pytest_keyboard_interrupt(self) -> None:
        self._heat = None  # its fastest peer may not have run

    def pytest_sessionfinish(self) -> None:
        if self._heat and (record := self._heat.record()):
            self._on_record(record)
        self._heat = None


def test_turn(benchmark: Any, heat: Heat, runner: str) -> None:
    benchmark.group = heat.row.label
    heat.take_turn(runner, benchmark)

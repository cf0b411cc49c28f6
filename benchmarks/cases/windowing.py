"""Windowing is bound by memory, so its peer is a plain copy of what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

import tsengine as te
from benchmarks.cases.base import CheckedRow, Row
from benchmarks.report.results import ENGINE
from benchmarks.workloads.flops import Work

_SERIES, _LENGTH, _GATHERED_VALUES = 1000, 1000, 4_000_000
# NumPy asks for huge pages for a large result, as the kernels do and torch does not.
_COPIES = {"torch": torch.clone, "NumPy": lambda part: part.numpy().copy()}


@dataclass(eq=False, kw_only=True)
class WindowingRow(CheckedRow):
    size: int
    shuffled: bool

    def set_up(self) -> None:
        _ = self._case

    def prepare(self, runner: str) -> Callable[[], Any]:
        run, expected = self._case
        return run if runner == ENGINE else lambda: [_COPIES[runner](part) for part in expected]

    def error(self, runner: str, first_result: Any) -> float:
        pairs = zip(map(torch.as_tensor, first_result), self._case[1], strict=True)
        return 0 if all(torch.equal(*pair) for pair in pairs) else torch.inf

    @property
    def work(self) -> Work:
        """As if the series and the index cost nothing to read."""
        return Work(0, sum(part.numel() for part in self._case[1]))

    @cached_property
    def _case(self) -> tuple[Callable, list[Tensor]]:
        """The engine's call, and its inputs and targets by plain indexing."""
        size, series = self.size, torch.randn(_SERIES, _LENGTH)
        run, spans = partial(te.ops.windows, series, size), series.unfold(1, size + 1, 1)
        if self.shuffled:
            index = te.ops.window_index(torch.arange(_SERIES + 1) * _LENGTH, size)
            index = index[torch.randperm(len(index))[: _GATHERED_VALUES // size]]
            center, scale, (which, start) = series.mean(1), series.std(1), index.T
            run = partial(te.ops.gather_windows, series, index, size, center=center, scale=scale)
            spans = (spans[which, start] - center[which, None]) / scale[which, None]
        return run, [part.contiguous() for part in spans.split(size, -1)]


def rows() -> list[Row]:
    return [
        WindowingRow(
            section="windowing",
            name=f"{'A shuffled, scaled batch' if shuffled else 'Every window'}, size {size}",
            peers=tuple(_COPIES),
            size=size,
            shuffled=shuffled,
        )
        for shuffled in (False, True)
        for size in (7, 24, 168)
    ]

"""Whole training runs, from the same initial weights and on the same batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.cases.base import CheckedRow, Row
from benchmarks.peers.torch_training import torch_compiled, torch_loop, torch_stacked, torch_vmap
from benchmarks.report.results import ENGINE
from benchmarks.workloads.flops import Work
from benchmarks.workloads.training import CHECKED_EPOCHS, WORKLOADS, Training


def _in_jax(job: Training) -> Callable:
    from benchmarks.peers.jax_training import whole_loop  # the other runners do without JAX

    return whole_loop(job)


_RUNNERS = {
    ENGINE: Training.engine,
    "JAX": _in_jax,
    "torch": torch_loop,
    "torch.compile": torch_compiled,
    "torch stacked": torch_stacked,
    "torch vmap": torch_vmap,
}


@dataclass(eq=False, kw_only=True)
class TrainingRow(CheckedRow):
    job: Training

    autograd = True

    @property
    def slow(self) -> bool:
        return self.job.epochs > 10

    def set_up(self) -> None:
        _ = self.job.rows, self.job.orders

    def prepare(self, runner: str) -> Callable[[], Any]:
        return _RUNNERS[runner](self.job)

    def error(self, runner: str, first_result: Any) -> float:
        if self.slow:
            first_result = _RUNNERS[runner](replace(self.job, epochs=CHECKED_EPOCHS))()
        return self.job.error(first_result)

    def models_of(self, runner: str) -> int:
        return 1 if runner == "torch" else self.models

    @property
    def work(self) -> Work:
        return self.job.work


def rows() -> list[Row]:
    peers = ("JAX", "torch", "torch stacked")
    return [
        TrainingRow(
            section="training",
            name=job.name,
            models=job.models,
            peers=peers if job.models > 1 else peers[:2],
            job=job,
        )
        for job in WORKLOADS
    ]

"""Whole training runs, from the same initial weights and on the same batches."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from benchmarks.cases.base import CheckedRow, Row
from benchmarks.peers import torch_training
from benchmarks.report.results import ENGINE, IN_A_GRAPH
from benchmarks.workloads.flops import Work
from benchmarks.workloads.training import CHECKED_EPOCHS, WORKLOADS, Training


def _in_jax(job: Training) -> Callable:
    from benchmarks.peers.jax_training import whole_loop  # the other runners do without JAX

    return whole_loop(job)


_RUNNERS = {
    ENGINE: Training.engine,
    "JAX": _in_jax,
    "torch": torch_training.torch_loop,
    "torch.compile": torch_training.torch_compiled,
    "torch stacked": torch_training.torch_stacked,
    "torch.compile stacked": torch_training.torch_stacked_compiled,
    "torch vmap": torch_training.torch_vmap,
}
_STACKED_ON_GPU = (
    "torch stacked",
    "torch stacked" + IN_A_GRAPH,
    "torch.compile stacked" + IN_A_GRAPH,
)
_MOST_GPU_EPOCHS = 300  # beyond, torch alone would take a tenth of the run
_EPOCHS_OF_MANY = 30  # with a hundred times the models, all 300 would take the peers minutes


@dataclass(eq=False, kw_only=True)
class TrainingRow(CheckedRow):
    job: Training

    autograd = True

    @property
    def slow(self) -> bool:
        return self.job.epochs > 10 and self.job.device == "cpu"

    def set_up(self) -> None:
        _ = self.job.rows, self.job.orders

    def prepare(self, runner: str) -> Callable[[], Any]:
        return _RUNNERS[runner](self.job)

    def captured(self, runner: str, graph: Callable[[Callable], Callable]) -> Callable[[], Any]:
        return _RUNNERS[runner](self.job, graph)

    def on_gpu(self, scale: int) -> Self | None:
        job, stacked = replace(self.job, device="cuda"), "torch stacked" in self.peers
        if job.epochs > _MOST_GPU_EPOCHS or (scale > 1 and not stacked):
            return None
        if scale > 1:
            job = replace(job, models=scale * job.models, epochs=_EPOCHS_OF_MANY)
        peers = ("torch vmap",) if job.models > 1 else ("torch", "torch" + IN_A_GRAPH)
        peers = _STACKED_ON_GPU if stacked else peers
        return replace(self, job=job, models=job.models, peers=(*peers, "JAX"))

    def as_toy(self) -> Self:
        sizes = {"length": math.prod(self.job.input_shape) + 3, "batch_size": 4, "epochs": 2}
        return replace(self, job=replace(self.job, device="cpu", models=1, **sizes), models=1)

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

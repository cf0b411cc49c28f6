"""Training a model per series, on the GPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

import tsengine as te
from benchmarks import training_peers
from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.measuring import IN_A_GRAPH, Row, rows_of
from benchmarks.gpu_report.results import ENGINE
from benchmarks.training_peers import JOBS, Job, one_epoch, stacked_leaves, stacked_losses

_CHECKED_MODELS, _CHECKED_EPOCHS = 8, 3  # later, rounding sends the runs apart
_EPOCHS_OF_MANY = 30  # with a hundred times the models, all 300 would take the peers minutes


class TrainingRow(Row):
    peers = ("torch", "torch" + IN_A_GRAPH, "torch.compile" + IN_A_GRAPH, "JAX")

    def __init__(self, machine: Machine, job: Job, heavy: bool) -> None:
        super().__init__(machine)
        self.job, self.heavy, self.target = job, heavy, {"ratio": 20}
        order = "shuffled" if job.shuffle else "in order"
        self.name = f"Training {job.models:,} sales RNNs, {job.epochs} epochs {order}"

    def prepare(self, runner: str) -> Callable:
        if runner == ENGINE:
            return training_peers.engine(self.job)
        if runner == "JAX":
            from benchmarks import jax_training  # JAX may be absent

            return jax_training.whole_loop(self.job)
        losses_of = stacked_losses
        if runner.startswith("torch.compile"):
            torch.compiler.reset()
            losses_of = torch.compile(stacked_losses, dynamic=False)
        if runner == "torch":
            return training_peers.torch_stacked(self.job)
        return self._in_a_graph(losses_of)

    def _in_a_graph(self, losses_of: Callable) -> Callable:
        """An epoch is one graph."""
        job, leaves, starts = self.job, stacked_leaves(self.job), stacked_leaves(self.job)
        optimizer = torch.optim.Adam(leaves, job.lr, fused=True, capturable=not self.machine.toy)
        order, losses = job.orders[0].clone(), partial(losses_of, leaves)
        replay = self.machine.graph(partial(one_epoch, job, optimizer, losses, order, *job.rows))

        def run() -> Tensor:
            for leaf, start in zip(leaves, starts, strict=True):
                leaf.detach().copy_(start.detach())
                for moment in optimizer.state[leaf].values():
                    moment.zero_()
            curve = []
            for wanted in job.orders:
                order.copy_(wanted)
                curve.append(replay().clone())
            return torch.stack(curve, dim=1)

        return run

    @cached_property
    def _exact(self) -> tuple[Tensor, Tensor]:
        """Some models, and their first losses by the float64 reference."""
        job = self.job
        rows = torch.linspace(0, job.models - 1, _CHECKED_MODELS).long().unique()
        network = job.network[rows.to(job.device)].cpu().double()
        options = {"batch_size": job.batch_size, "shuffle": job.shuffle, "lr": job.lr}
        options["epochs"] = min(job.epochs, _CHECKED_EPOCHS)
        with te.backend("reference"):
            fit = te.train(network, rows_of(job.series, rows), progress=False, **options)
        return rows, fit.losses

    def error(self, result: Any) -> float:
        rows, exact = self._exact
        return float((rows_of(result, rows)[:, :_CHECKED_EPOCHS] / exact - 1).abs().max()) / 1e-3


def rows(machine: Machine, scale: int) -> list[Row]:
    def sized(job: Job) -> Job:
        if machine.toy:
            return replace(job, input_shape=(2, 1), models=1, length=5, batch_size=4, epochs=2)
        epochs = job.epochs if scale == 1 else _EPOCHS_OF_MANY
        return replace(job, models=scale * job.models, epochs=epochs, device=machine.device)

    return [TrainingRow(machine, sized(job), scale > 1) for job in JOBS if job.models > 1]

"""Training a model per series, on the GPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.measuring import IN_A_GRAPH, Row
from benchmarks.gpu_report.results import ENGINE
from benchmarks.peers.torch_training import one_epoch, stacked_leaves, stacked_losses, torch_stacked
from benchmarks.workloads.training import SALES, SHUFFLED_SALES, Training

_EPOCHS_OF_MANY = 30  # with a hundred times the models, all 300 would take the peers minutes


class TrainingRow(Row):
    peers = ("torch", "torch" + IN_A_GRAPH, "torch.compile" + IN_A_GRAPH, "JAX")

    def __init__(self, machine: Machine, job: Training, heavy: bool) -> None:
        super().__init__(machine)
        self.job, self.heavy, self.target = job, heavy, {"ratio": 20}
        order = "shuffled" if job.shuffle else "in order"
        self.name = f"Training {job.models:,} sales RNNs, {job.epochs} epochs {order}"

    def prepare(self, runner: str) -> Callable:
        if runner == ENGINE:
            return self.job.engine()
        if runner == "JAX":
            from benchmarks.peers import jax_training  # JAX may be absent

            return jax_training.whole_loop(self.job)
        losses_of = stacked_losses
        if runner.startswith("torch.compile"):
            torch.compiler.reset()
            losses_of = torch.compile(stacked_losses, dynamic=False)
        if runner == "torch":
            return torch_stacked(self.job)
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

    def error(self, result: Any) -> float:
        return self.job.error(result)


def rows(machine: Machine, scale: int) -> list[Row]:
    def sized(job: Training) -> Training:
        if machine.toy:
            return replace(job, input_shape=(2, 1), models=1, length=5, batch_size=4, epochs=2)
        epochs = job.epochs if scale == 1 else _EPOCHS_OF_MANY
        return replace(job, models=scale * job.models, epochs=epochs, device=machine.device)

    return [TrainingRow(machine, sized(job), scale > 1) for job in (SALES, SHUFFLED_SALES)]

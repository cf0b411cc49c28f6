"""Training on the GPU: a model per series, and one shared model."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.measuring import Row
from benchmarks.gpu_report.results import ENGINE, IN_A_GRAPH
from benchmarks.peers.torch_training import (
    one_epoch,
    stacked_leaves,
    stacked_losses,
    torch_loop,
    torch_stacked,
)
from benchmarks.workloads.graphs import TRAINING
from benchmarks.workloads.rollouts import Recurrent
from benchmarks.workloads.training import SALES, SHUFFLED_SALES, Training

_EPOCHS_OF_MANY = 30  # with a hundred times the models, all 300 would take the peers minutes
_LSTM = Training("LSTM 64", partial(Recurrent, nn.LSTM, 64), (24, 1), 24 + 1024, 128, 3)


class TrainingRow(Row):
    peers = ("torch", "torch" + IN_A_GRAPH, "torch.compile" + IN_A_GRAPH, "JAX")

    def __init__(self, machine: Machine, job: Training, heavy: bool) -> None:
        super().__init__(machine)
        self.job, self.heavy = job, heavy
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
        leaves = stacked_leaves(self.job)
        return self._in_a_graph(leaves, partial(losses_of, leaves), *self.job.rows)

    def _in_a_graph(self, leaves: list[Tensor], losses: Callable, x: Tensor, y: Tensor) -> Callable:
        """An epoch is one graph."""
        job, starts = self.job, [leaf.detach().clone() for leaf in leaves]
        optimizer = torch.optim.Adam(leaves, job.lr, fused=True, capturable=not self.machine.toy)
        order = job.orders[0].clone()
        replay = self.machine.graph(partial(one_epoch, job, optimizer, losses, order, x, y))

        def run() -> Tensor:
            for leaf, start in zip(leaves, starts, strict=True):
                leaf.detach().copy_(start)
                for moment in optimizer.state[leaf].values():
                    moment.zero_()
            curve = []
            for wanted in job.orders:
                order.copy_(wanted)
                curve.append(replay().clone())
            return torch.stack(curve, dim=-1).view(-1, job.epochs)

        return run

    def error(self, result: Any) -> float:
        return self.job.error(result)


class SharedTrainingRow(TrainingRow):
    peers = ("torch", "torch" + IN_A_GRAPH)

    def __init__(self, machine: Machine, job: Training) -> None:
        super().__init__(machine, job, heavy=False)
        steps = job.epochs * -(-(job.length - job.input_shape[0]) // job.batch_size)
        self.name = (
            f"Training one {job.name.partition(',')[0]}, {steps} steps of {job.batch_size:,}"
        )

    def prepare(self, runner: str) -> Callable:
        if runner == ENGINE:
            return self.job.engine()
        if runner == "torch":
            return torch_loop(self.job)
        module = copy.deepcopy(self.job.modules[0]).to(self.job.device)

        def loss(x: Tensor, y: Tensor) -> Tensor:
            return nn.functional.mse_loss(module(x.view(-1, *self.job.input_shape)), y)

        return self._in_a_graph([*module.parameters()], loss, *(part[0] for part in self.job.rows))


def rows(machine: Machine, scale: int) -> list[Row]:
    def sized(job: Training) -> Training:
        if machine.toy:
            return replace(job, input_shape=(2, 1), models=1, length=5, batch_size=4, epochs=2)
        epochs = job.epochs if scale == 1 else _EPOCHS_OF_MANY
        return replace(job, models=scale * job.models, epochs=epochs, device=machine.device)

    fleets = [TrainingRow(machine, sized(job), scale > 1) for job in (SALES, SHUFFLED_SALES)]
    shared = machine.size(
        [_LSTM, replace(_LSTM, length=24 + 8192, batch_size=4096), *TRAINING[:2]], [_LSTM]
    )
    shared = [
        sized(job) if machine.toy else replace(job, epochs=30, device=machine.device)
        for job in shared
    ]
    return [*fleets, *(SharedTrainingRow(machine, job) for job in shared if scale == 1)]

"""Rollouts through the public call, beside their peers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.peers import torch_rollout
from benchmarks.report.results import ENGINE
from benchmarks.rows.base import Race, Row
from benchmarks.workloads.rollouts import WORKLOADS, Workload
from benchmarks.workloads.work import Work
from tsengine.layers import Conv1d
from tsengine.layers.recurrent import Recurrent

_LOOPS: dict[str, Callable[[Workload], Callable]] = {
    ENGINE: Workload.engine,
    "torch": torch_rollout.eager,
    "torch.compile": torch_rollout.compiled,
    "ONNX Runtime": torch_rollout.onnx_runtime,
}
PEERS = ("torch", "JAX unrolled", "JAX", "ONNX Runtime", "torch.compile")


@dataclass(eq=False, kw_only=True)
class RolloutRow(Race):
    workload: Workload
    peers: tuple[str, ...] = PEERS

    def set_up(self) -> None:
        _ = self.workload.module, self.workload.history

    def lacks(self, runner: str) -> str | None:
        layers = self.workload.network.layers
        loops = any(isinstance(layer, Conv1d | Recurrent) for layer in layers)
        if runner == "ONNX Runtime" and loops and self.workload.dtype == torch.float64:
            return "it has no float64 convolution or recurrence"
        if runner.startswith("JAX"):
            from benchmarks.peers import jax_rollout

            if not jax_rollout.translates(layers):
                return "the benchmarks have no JAX form of these layers"
            if runner == "JAX unrolled" and not loops:
                return "a step has no loop to unroll"
        return None

    def prepare(self, runner: str) -> Callable[[], Any]:
        if runner in _LOOPS:
            return _LOOPS[runner](self.workload)
        from benchmarks.peers import jax_rollout  # the other runners do without JAX

        return jax_rollout.scanned(self.workload, unroll=runner == "JAX unrolled")

    def error(self, runner: str, first_result: Any) -> float:
        return self.workload.error(first_result)

    @property
    def work(self) -> Work:
        return self.workload.work


def rows() -> list[Row]:
    return [
        RolloutRow(section="rollout", name=load.label, workload=load, target=target, aim=aim)
        for load, (target, aim) in WORKLOADS.items()
    ]

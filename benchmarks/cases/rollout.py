"""Rollouts through the public call, beside their peers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from benchmarks.cases.base import CheckedRow, Row
from benchmarks.peers import torch_rollout
from benchmarks.report.results import ENGINE, IN_A_GRAPH, WITH_TF32
from benchmarks.workloads.flops import Work
from benchmarks.workloads.rollouts import WORKLOADS, Workload
from tsengine.layers.recurrent import Recurrent
from tsengine.layers.sliding import Sliding

_LOOPS: dict[str, Callable[[Workload], Callable]] = {
    ENGINE: Workload.engine,
    "torch": torch_rollout.eager,
    "torch.compile": torch_rollout.compiled,
    "ONNX Runtime": torch_rollout.onnx_runtime,
}
_JAX = ("JAX unrolled", "JAX", "JAX batch-last", "JAX expanded matmul")
PEERS = ("torch", *_JAX, "ONNX Runtime", "torch.compile")
_GPU_PEERS = (
    *("torch", "torch" + IN_A_GRAPH, "torch.compile" + IN_A_GRAPH, "JAX", "JAX unrolled"),
    "torch" + WITH_TF32 + IN_A_GRAPH,
)
_MAX_WRITTEN_OUT = 16  # columns; with more, a matrix product is many times faster


@dataclass(eq=False, kw_only=True)
class RolloutRow(CheckedRow):
    workload: Workload
    peers: tuple[str, ...] = PEERS

    def set_up(self) -> None:
        _ = self.workload.module, self.workload.history

    def on_gpu(self, scale: int) -> Self:
        load = replace(self.workload, sequences=scale * self.workload.sequences, device="cuda")
        return replace(self, workload=load, peers=_GPU_PEERS)

    def as_toy(self) -> Self:
        sizes = {"sequences": 3, "steps": 2, "carried_history": self.workload.carried_history and 3}
        return replace(self, workload=replace(self.workload, device="cpu", **sizes))

    def unsupported(self, runner: str) -> str | None:
        load, stages = self.workload, self.workload.architecture.graph.stages
        if runner == "ONNX Runtime" and load.dtype == torch.float64:
            return "it lacks float64 kernels for most layers"
        has_loop = any(isinstance(stage.layer, Sliding | Recurrent) for stage in stages)
        if runner == "JAX unrolled" and not has_loop:
            return "a step has no loop to unroll"
        if WITH_TF32 in runner and (load.dtype == torch.float64 or load.per_series or not has_loop):
            return "TF32 is for cuDNN's float32 convolutions and recurrences"
        if runner == "JAX batch-last" and load.per_series:
            return "its products take one model"
        blocks = (block for stage in stages for block in stage.parameters.values())
        widest = max((block.size // block.shape[0] for block in blocks), default=0)
        if runner == "JAX expanded matmul" and widest > _MAX_WRITTEN_OUT and not load.per_series:
            return "a layer is too wide"
        return None

    def prepare(self, runner: str) -> Callable[[], Any]:
        if runner in _LOOPS:
            return _LOOPS[runner](self.workload)
        from benchmarks.peers import jax_rollout  # the others do without JAX

        return jax_rollout.scanned(self.workload, runner)

    def error(self, runner: str, first_result: Any) -> float:
        return self.workload.error(first_result)

    @property
    def work(self) -> Work:
        return self.workload.work


def rows() -> list[Row]:
    return [RolloutRow(section="rollout", name=load.label, workload=load) for load in WORKLOADS]

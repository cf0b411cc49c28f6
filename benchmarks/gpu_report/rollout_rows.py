"""The CPU's rollouts, on the GPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.measuring import Row
from benchmarks.gpu_report.results import ENGINE, IN_A_GRAPH, WITH_TF32
from benchmarks.peers import torch_rollout
from benchmarks.workloads.graphs import RESIDUAL_TCN
from benchmarks.workloads.rollouts import WORKLOADS, Workload
from tsengine.backends.triton import describe_launches

_ON_TENSOR_CORES = ("Sunspot CNN", "RNN 64", "GRU 32", "LSTM 64", "TCN")


class RolloutRow(Row):
    def __init__(self, machine: Machine, workload: Workload, heavy: bool) -> None:
        super().__init__(machine)
        self.workload, self.name, self.heavy = workload, workload.label, heavy
        self.peers = (
            "torch",
            "torch" + IN_A_GRAPH,
            "torch.compile" + IN_A_GRAPH,
            "JAX",
            "JAX unrolled",
        )
        self.peers += ("torch" + WITH_TF32 + IN_A_GRAPH,) * (workload.name in _ON_TENSOR_CORES)
        self.minor = ("torch.compile",)
        self.peers += self.minor

    def prepare(self, runner: str) -> Callable:
        load = self.workload
        if runner == ENGINE:
            run = load.engine()
        elif runner.startswith("JAX"):
            from benchmarks.peers import jax_rollout  # JAX may be absent

            return jax_rollout.scanned(load, runner)
        else:
            run = (
                self._compiled if runner.startswith("torch.compile") else torch_rollout.eager(load)
            )
        run = torch.no_grad()(run)
        return self.machine.graph(run) if runner.endswith(IN_A_GRAPH) else run

    @cached_property
    def _compiled(self) -> Callable:
        return torch_rollout.compiled(self.workload)

    def error(self, result: Any) -> float:
        return self.workload.error(result)

    def facts(self) -> dict[str, Any]:
        architecture, work = self.workload.network.architecture, self.workload.work
        carried = self.workload.carried_history
        graph = architecture.carry_graph if carried else architecture.window_graph
        done = {"multiply_adds": work.multiply_adds, "bytes": work.bytes, "dtype": str(work.dtype)}
        return {"path": describe_launches(graph), "work": done}


def rows(machine: Machine, scale: int) -> list[Row]:
    def sized(load: Workload) -> Workload:
        if machine.toy:
            return replace(load, sequences=3, steps=2, carried_history=load.carried_history and 3)
        return replace(load, sequences=scale * load.sequences, device=machine.device)

    return [
        RolloutRow(machine, sized(load), scale > 1 and load.sequences > 1000)
        for load in (*WORKLOADS, RESIDUAL_TCN)
    ]

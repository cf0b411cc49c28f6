"""The CPU's rollouts, on the GPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

import tsengine as te
from benchmarks import torch_peers
from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.measuring import IN_A_GRAPH, Row, rows_of
from benchmarks.gpu_report.results import ENGINE
from benchmarks.workloads import WORKLOADS, Workload
from tsengine.backends.triton import describe_launches
from tsengine.layers import Chain, Conv1d, Dense
from tsengine.layers.recurrent import Recurrent

_CHECKED_ROWS = 256
_WIDE = ("RNN 64", "GRU 32", "LSTM 64")


class RolloutRow(Row):
    peers = (
        *("torch", "torch" + IN_A_GRAPH, "torch.compile", "torch.compile" + IN_A_GRAPH),
        *("JAX", "JAX unrolled"),
    )

    def __init__(self, machine: Machine, workload: Workload, heavy: bool) -> None:
        super().__init__(machine)
        self.workload, self.name, self.heavy = workload, workload.label, heavy
        self.target = (
            {"ratio": 2} if workload.name in _WIDE else {"ratio": 10, "roofline_share": 0.5}
        )

    def prepare(self, runner: str) -> Callable:
        load = self.workload
        if runner == ENGINE:
            network, history, steps, state = load.network, load.history, load.steps, load.state
            run = lambda: te.rollout(network, history, steps, state=state)  # noqa: E731
        elif runner.startswith("JAX"):
            from benchmarks import jax_peers  # JAX may be absent

            return jax_peers.scanned(load, unroll=runner.endswith("unrolled"))
        else:
            run = self._compiled if runner.startswith("torch.compile") else torch_peers.eager(load)
        run = torch.no_grad()(run)
        return self.machine.graph(run) if runner.endswith(IN_A_GRAPH) else run

    @cached_property
    def _compiled(self) -> Callable:
        return torch_peers.compiled(self.workload)

    @cached_property
    def _exact(self) -> tuple[Tensor, Tensor, float]:
        """Some rows, their forecasts by the float64 reference, and the error allowed."""
        load = self.workload
        rows = torch.linspace(0, load.sequences - 1, _CHECKED_ROWS, dtype=torch.float64)
        rows = rows.long().unique()
        network = load.network[rows.to(load.device) if load.per_series else 0].cpu().double()
        history = rows_of(load.history, rows)
        with te.backend("reference"), torch.no_grad():
            exact = te.rollout(network, history, load.steps, state=load.state)
        share = 1e-6 if load.dtype == torch.float32 else 1e-12
        return rows, exact, share * float(history.abs().max())

    def error(self, result: Any) -> float:
        """End to end, which is fair as these networks contract."""
        rows, exact, allowed = self._exact
        return float((rows_of(result, rows) - exact).abs().max()) / allowed

    def facts(self) -> dict[str, Any]:
        load, architecture = self.workload, self.workload.network.architecture
        if load.carried_history:
            chain, passes = architecture.carry_chain, load.steps
            read = sum(_products(stage, False) for stage in chain.stages if stage.layer.state_size)
            each = (load.carried_history - 1) * read + passes * multiply_adds(chain, False)
        else:
            chain = architecture.window_chain
            each = load.steps * multiply_adds(chain)
        values = load.history.numel() + load.network.weights.numel() + load.sequences * load.steps
        work = {"multiply_adds": each * load.sequences, "bytes": values * load.dtype.itemsize}
        return {"path": describe_launches(chain), "work": work | {"dtype": str(load.dtype)}}


def multiply_adds(chain: Chain, from_zero: bool = True) -> int:
    """Of one pass, without padded taps, positions that pooling discards, or a state of zeros."""
    return sum(_products(stage, from_zero) for stage in chain.stages)


def _products(stage: Any, from_zero: bool) -> int:
    layer, steps = stage.layer, stage.input.steps
    if isinstance(layer, Dense):
        return stage.parameters["weight"].size * steps
    if isinstance(layer, Recurrent):
        from_input, from_state = (stage.parameters[f"weight_{end}"].size for end in ("ih", "hh"))
        return from_input * steps + from_state * (steps - from_zero)
    if isinstance(layer, Conv1d):
        taps = sum(
            0 <= position * layer.stride + tap * layer.dilation - layer.margins[0] < steps
            for position in range(stage.output.steps * layer.pool)
            for tap in range(layer.kernel)
        )
        return taps * layer.filters * stage.input.width
    return 0


def rows(machine: Machine, scale: int) -> list[Row]:
    def sized(load: Workload) -> Workload:
        if machine.toy:
            return replace(load, sequences=3, steps=2, carried_history=load.carried_history and 3)
        return replace(load, sequences=scale * load.sequences, device=machine.device)

    return [
        RolloutRow(machine, sized(load), scale > 1 and load.sequences > 1000) for load in WORKLOADS
    ]

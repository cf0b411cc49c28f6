"""Each rollout through the public call, beside its peers. Nothing is timed until it agrees."""

from functools import lru_cache

import numpy as np
import pytest
import torch

import tsengine as te
from benchmarks import jax_peers, torch_peers
from benchmarks.turns import in_turns
from benchmarks.workloads import WORKLOADS

CHECKED_ROWS = 256


def engine(workload):
    network, history, steps = workload.network, workload.history, workload.steps
    state = workload.state
    return lambda: te.rollout(network, history, steps, state=state)


RUNNERS = {
    "tsengine": engine,
    "torch": torch_peers.eager,
    "torch.compile": torch_peers.compiled,
    "ONNX Runtime": torch_peers.onnx_runtime,
    "JAX": lambda workload: jax_peers.scanned(workload, unroll=False),
    "JAX unrolled": lambda workload: jax_peers.scanned(workload, unroll=True),
}


def check_parity(workload, forecasts):
    """End to end against the float64 reference, which is fair as these networks contract."""
    rows = torch.linspace(0, workload.sequences - 1, CHECKED_ROWS).long().unique()
    network = workload.network[rows if workload.per_series else 0].double()
    history = workload.history[rows].double()
    with te.backend("reference"):
        exact = te.rollout(network, history, workload.steps, state=workload.state)
    error = np.abs(np.asarray(forecasts)[rows.numpy()] - exact.numpy()).max()
    assert error <= (1e-6 if workload.dtype == torch.float32 else 1e-12) * history.abs().max()


@lru_cache(maxsize=len(RUNNERS))
def prepared(workload, runner):
    run = RUNNERS[runner](workload)
    check_parity(workload, run())
    return run


@in_turns(RUNNERS)
@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.label, scope="module")
def test_rollout(benchmark, workload, turn, runner):
    if runner == "ONNX Runtime" and workload.dtype == torch.float64:
        pytest.skip("ONNX Runtime has no float64 convolution")
    benchmark.group = workload.label
    benchmark.extra_info.update(runner=runner, target=workload.target)
    with torch.no_grad():
        benchmark(prepared(workload, runner))

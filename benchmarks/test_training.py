"""Whole training runs, from the same start and on the same batches. Times are for each model."""

from functools import cache

import numpy as np
import pytest

from benchmarks.jax_training import whole_loop
from benchmarks.training_peers import JOBS, engine, torch_loop, torch_stacked

RUNNERS = {
    "tsengine": engine,
    "torch": torch_loop,
    "torch stacked": torch_stacked,
    "JAX": whole_loop,
}


@cache
def engines_losses(job):
    return engine(job)().numpy()


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_training(benchmark, job, runner):
    if job.models == 1 and runner == "torch stacked":
        pytest.skip("there is nothing to stack")
    expected = engines_losses(job)
    benchmark.group = f"Training: {job.name}"
    benchmark.extra_info.update(
        runner=runner, target=job.target, per=1 if runner == "torch" else job.models
    )
    if job.models == 1:  # the target is against the plain loop
        benchmark.extra_info["against"] = "torch"
    short = job.epochs * job.models < 100
    rounds = 15 if short else 5 if runner == "tsengine" else 1
    losses = benchmark.pedantic(RUNNERS[runner](job), rounds=rounds, warmup_rounds=int(short))
    losses = np.asarray(losses)
    np.testing.assert_allclose(losses[:, :3], expected[: len(losses), :3], rtol=1e-3)

"""Whole training runs, from the same start and on the same batches. Times are for each model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tsengine as te
from benchmarks.jax_training import whole_loop
from benchmarks.training_peers import Job, torch_loop, torch_stacked

SALES = Job("Sales RNN x 256", te.models.SalesRNN, (7, 1), 821, 128, 300, 12, 256, shuffle=False)
JOBS = [
    SALES,
    replace(SALES, name="Sales RNN x 256, shuffled", shuffle=True, target=10),
    Job("Markov MLP", te.models.MarkovMLP, (4,), 604, 16, 5, target=100, lr=0.01),
    Job("Temperature MLP", lambda: te.models.TemperatureMLP("sigmoid"), (14,), 362, 16, 1000, 40),
    Job("Sunspot CNN", te.models.SunspotCNN, (1, 6), 2308, 128, 100, target=8, shuffle="once"),
]


def engine(job):
    network, data = job.network, job.series
    if network.channels > 1:  # a table's rows
        data = tuple(part[0] for part in job.rows)
    options = {"batch_size": job.batch_size, "shuffle": job.shuffle, "lr": job.lr}
    return lambda: te.train(network, data, epochs=job.epochs, progress=False, **options).losses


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

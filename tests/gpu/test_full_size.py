"""Parity over many tiles and steps, which would take the interpreter hours."""

import copy

import pytest
import torch

import tsengine as te
from benchmarks.workloads.rollouts import Recurrent
from tests.gpu.full_size import (
    DEVICE,
    NETWORKS,
    assert_as_the_reference,
    assert_passes,
    forecasts,
    needs_a_gpu,
    normal,
    on_the_reference,
)
from tests.parity import assert_parity, largest
from tsengine import layers

pytestmark = [needs_a_gpu, pytest.mark.usefixtures("triton_forced")]
ROWS, STEPS = 301, 70
IN_FLOAT64 = [(name, torch.float64) for name in ("CNN", "RNN 8", "stacked GRU and RNN")]


@pytest.mark.parametrize(("name", "dtype"), [(n, torch.float32) for n in NETWORKS] + IN_FLOAT64)
def test_each_network(name, dtype):
    network = NETWORKS[name]().to(DEVICE, dtype)
    x = normal(ROWS, network.window, 1, dtype=dtype)
    assert_passes(network, x, normal(ROWS, 1, dtype=dtype))
    # The normalised network does not contract, so a long rollout would amplify any rounding.
    steps = 2 if name == "normalised MLP" else STEPS
    assert_as_the_reference(forecasts, network, x, steps, terms=[largest(x)])
    saturating = 100 * x
    saturating[1, -1] = torch.nan
    assert_as_the_reference(forecasts, network, saturating, 1, terms=[100 * largest(x)])


@pytest.mark.parametrize(
    "more", [{"state": "carry"}, {"quantiles": [0.1, 0.5]}, {"ensemble": True}]
)
def test_the_options_of_a_rollout(more):
    count, steps = ROWS // 2, min(STEPS, 40)
    stack = [layers.GRU(12), layers.Last(), layers.Dense(1)]
    fleet = te.Network(2, stack, roles=["target", "future", "past"]).repeat(3).to(DEVICE)
    offsets = torch.cat([torch.zeros(1), 4 + torch.arange(count) % 9]).long().cumsum(0)
    history = normal(int(offsets[-1]), 3)
    options = {"offsets": offsets.to(DEVICE), "origins": [-1, 3], "bounds": (-0.5, 0.5)}
    options |= {"future": normal(count, steps), "paths": 5, "noise": 0.3} | more
    if "ensemble" not in more:
        options["model_index"] = torch.arange(count, device=DEVICE) % 3
    assert_as_the_reference(forecasts, fleet, history, steps, options, terms=[largest(history)])


@pytest.mark.parametrize(
    ("name", "models", "recipe"),
    [("MLP", 37, {}), ("stacked GRU and RNN", 3, {}), ("MLP", 5, {"unroll": 3, "loss": "huber"})],
)
def test_training(name, models, recipe):
    """In float64, where two right runs stay together. The benchmarks' rows check float32."""
    fleet = NETWORKS[name]().repeat(models).to(DEVICE, torch.float64)
    series = normal(models, fleet.window + ROWS // 2, dtype=torch.float64)
    options = {"epochs": 3, "batch_size": 40, "clip": 1.0, "validation": 0.25} | recipe

    def train(fleet, series):
        fit = te.train(fleet, series, progress=False, **options)
        return fit.losses, fit.validation_losses, fit.network.weights

    for got, exact in zip(
        train(fleet, series), on_the_reference(train, (fleet, series)), strict=True
    ):
        assert largest(got.cpu() - exact) <= 1e-9 * largest(exact)


@pytest.fixture
def tf32_allowed():
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = True
    yield
    matmul.allow_tf32, cudnn.allow_tf32 = before


def test_a_module_is_read_and_accelerated_while_tf32_is_allowed(tf32_allowed, launches):
    module, x = Recurrent(torch.nn.GRU, 32), normal(ROWS, 24, 1)
    exact, by_torch = copy.deepcopy(module).double()(x.cpu().double()), module(x.cpu())
    fast = te.accelerate(module.to(DEVICE), x)
    for model in (fast, fast.to_network()):
        launches.clear()
        assert_parity(model(x).cpu(), exact, max(largest(x), largest(exact)), by_torch)
        assert launches

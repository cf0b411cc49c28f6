"""Parity for every kind of layer, in so few fixed cases that an emulated CPU can run them."""

import pytest
import torch

import tsengine as te
from tests.backends.test_network_parity import check_backward
from tests.engine.test_training_parity import LAYERS
from tests.engine.torch_loop import assert_follows, torch_loop
from tests.parity import Kernels, assert_parity, by_reference, largest, summed_terms
from tests.strategies import fleet_of, values

WINDOW, ROWS, STEPS = 6, 21, 18  # neither rows nor steps fill whole vectors

# Lanes hold sequences, models or units.
LANES = {"sequences": (1, ROWS), "models": (ROWS, ROWS), "units": (1, 1)}
each_way = pytest.mark.parametrize(("models", "rows"), LANES.values(), ids=LANES)
pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize("name", LAYERS),
    pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"]),
]


def fleet_named(name, models):
    return fleet_of(te.Network(WINDOW, LAYERS[name], dtype=torch.float64), models)


def assert_is_one_pass(got, fleet, x, model_index=None, rows=...):
    exact = by_reference(fleet, x, model_index)
    by_torch = by_reference(fleet[:].float(), x.float(), model_index)
    assert_parity(got, exact[rows], summed_terms(fleet, x, model_index), by_torch[rows])


@each_way
def test_forward(name, dtype, models, rows):
    fleet, x = fleet_named(name, models), values(0, rows, WINDOW, 1)
    assert_is_one_pass(fleet[:].to(dtype)(x.to(dtype)), fleet, x)


@each_way
def test_backward(name, dtype, models, rows):
    fleet, x = fleet_named(name, models), values(0, rows, WINDOW, 1)
    check_backward(Kernels("cpu"), fleet, x, None, 0, dtype)


@each_way
def test_each_pass_of_a_rollout(name, dtype, models, rows):
    fleet, history = fleet_named(name, models), values(0, rows, WINDOW)
    forecasts = te.rollout(fleet[:].to(dtype), history.to(dtype), STEPS, state="window")
    advance = fleet.architecture.outputs
    windows = torch.cat([history, forecasts[:, :-1]], 1).unfold(1, WINDOW, advance)
    x, model_index = windows.reshape(-1, WINDOW, 1), torch.arange(rows) % models
    passes = forecasts.reshape(-1, advance)
    last = (slice(None), -1) if name == "every step" else ...
    assert_is_one_pass(passes, fleet, x, model_index.repeat_interleave(STEPS // advance), last)


def test_training(name, dtype):
    network = fleet_named(name, 1)
    x, y = values(0, ROWS, WINDOW, 1), values(1, *network.architecture.graph.output_size(ROWS))
    options = {"steps": 6, "batch_size": 10, "lr": 0.01, "seed": 3}
    fit = te.train(network[:].to(dtype), (x.to(dtype), y.to(dtype)), **options)
    exact = torch_loop(network, x, y, **options)
    if dtype == torch.float64:
        assert_follows(fit, exact)
    else:
        by_torch = torch_loop(network[:].float(), x.float(), y.float(), **options)
        for got, wanted, own in zip(
            (fit.network.weights, fit.losses), exact, by_torch, strict=True
        ):
            assert_parity(got, wanted, largest(wanted), own)

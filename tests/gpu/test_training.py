"""The training kernel follows a plain `torch.optim` loop, and the reference's whole loop."""

from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.engine.test_training_parity import LAYERS, RECIPES, windows_of
from tests.engine.torch_loop import assert_follows, torch_loop
from tests.gpu import forecasters
from tests.gpu.stand_ins import INTERPRETED, programs_side_by_side
from tests.graphs.fixed import GRAPHS
from tests.parity import Kernels, assert_same_bits, by_reference
from tests.strategies import fleet_of, values
from tsengine import layers
from tsengine.backends.reference import training as reference
from tsengine.backends.triton import limits

TRITON = Kernels("triton")


@pytest.fixture(autouse=True)
def in_the_kernel(poisoned, monkeypatch):
    """Returns the reference loop, which takes the calls beyond the kernel's limits."""
    stepwise = reference.train
    monkeypatch.setattr(reference, "train", lambda *job: pytest.fail("the kernel refused the job"))
    with te.backend("triton"):
        yield stepwise


def network_of(*chain, window=3, **options):
    return fleet_of(te.Network(window, chain, dtype=torch.float64, **options), 1)


def linear(outputs=1):
    return network_of(layers.Flatten(), layers.Dense(outputs))


def check_rows(network, steps, rows=17, **options):
    """Batches of 16 leave a last batch of one."""
    options = {"steps": steps, "batch_size": 16, "lr": 0.01, "seed": 3} | options
    x = values(0, rows, network.window, 1)
    y = values(1, *network.architecture.graph.output_size(rows))
    if options.get("loss") == "cross_entropy":
        y = y.argmax(-1).double()
    y[values(2, *y.shape) > 1] = torch.nan
    assert_follows(te.train(network, (x, y), **options), torch_loop(network, x, y, **options))


def test_a_hundred_steps():
    check_rows(linear(), 100, rows=49)


@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_layer(name):
    window = 6 if name in ("conv", "pools", "scalings", *GRAPHS) else TRITON.size(6, 2)
    check_rows(network_of(*LAYERS[name], window=window), TRITON.size(100, 2))


@pytest.mark.parametrize("options", RECIPES, ids=str)
def test_each_loss_optimizer_and_schedule(options):
    check_rows(network_of(layers.Dense(3), window=2), TRITON.size(100, 5), **options)


@pytest.mark.parametrize("head", [[], [layers.Flatten(), layers.Dense(40)]], ids=["narrow", "wide"])
def test_a_quantile_for_each_output(head):
    network = network_of(*head, layers.Dense(3), window=2)
    check_rows(network, TRITON.size(100, 3), loss="pinball", quantile=[0.1, 0.5, 0.9])


@pytest.mark.parametrize("units", [2, 40])  # a narrow tile and a wide one
def test_a_batch_of_several_tiles(units):
    network = network_of(layers.Flatten(), layers.Dense(units, "relu"), layers.Dense(1))
    rows = 140 if units == 2 else 70
    check_rows(network, 2, rows=rows, batch_size=rows - 3)


@pytest.mark.parametrize(("outputs", "unroll"), [(2, 3), (4, 3), (4, 2)])
def test_through_the_rollout(outputs, unroll):
    chain = [layers.Normalize(), layers.Flatten(), layers.Dense(outputs), layers.Skip(2)]
    network = network_of(*chain, layers.Denormalize(), roles=["target", "past", "future", "target"])
    series = [values(n, 3 + unroll + n, 4) for n in (0, 6, 2)]
    offsets = torch.tensor([0, *map(len, series)]).cumsum(0)
    options = {"steps": 2, "batch_size": 7, "unroll": unroll, "clip": 1}
    expected = torch_loop(network, *windows_of(network, series, unroll), **options)
    assert_follows(te.train(network, torch.cat(series), offsets=offsets, **options), expected)


def assert_as_the_reference(network, data, rtol=1e-9, **options):
    fit, expected = (
        te.train(network, data, **options),
        by_reference(te.train, network, data, **options),
    )
    assert fit.status == expected.status
    results = [
        (each.network.weights, each.losses, each.validation_losses) for each in (fit, expected)
    ]
    assert_close(*results, rtol=rtol, atol=rtol, equal_nan=True)
    return fit


def test_float32_and_a_strided_series():
    network = fleet_of(te.Network(3, [layers.RNN(8), layers.Last(), layers.Dense(1)]), 1)
    assert_as_the_reference(network, torch.randn(1, 40)[:, ::2], rtol=1e-5, epochs=2)


def test_through_a_rollout_that_reads_the_known_future():
    listed, roles = forecasters.encoder_decoder(2), ["target", "past", "future"]
    network = network_of(*listed, window=2, roles=roles, future_steps=2)
    assert_as_the_reference(network, values(0, 2, 7, 3), steps=1, unroll=3)


def test_a_frozen_trunk_keeps_its_weights():
    network = network_of(layers.GRU(2, frozen=True), layers.Last(), layers.Dense(1))
    fit = assert_as_the_reference(network, values(0, 2, 7), steps=2, weight_decay=0.1)
    fixed = network.architecture.graph.fixed_count
    assert_same_bits(fit.network.weights[:, :fixed], network.weights[:, :fixed])


def test_validation_through_the_rollout():
    assert_as_the_reference(linear(), values(0, 2, 14), epochs=2, unroll=2, validation=2)


def test_each_model_stops_by_itself_and_keeps_its_best_weights():
    x, y = torch.ones(8, 3).double(), torch.tensor([9, 9, 9, 0, 9, 9, 9, 9]).double()
    options = {"model_index": [0] * 4 + [1] * 4, "lr": 0.3, "validation": 1, "patience": 2}
    fit = assert_as_the_reference(linear().repeat(2), (x, y), epochs=5, **options)
    assert fit.status == ["stopped", "trained"]


@pytest.mark.filterwarnings("ignore:. of 5 models")
def test_a_model_that_fails_is_reported_and_does_not_touch_the_rest():
    fleet, series = linear().repeat(5), values(0, 5, 8)
    series[1] *= 1e100
    series[2, 3:] = torch.nan
    data, offsets = torch.cat([series[:4].flatten(), series[4, :3]]), [0, 8, 16, 24, 32, 35]
    options = {"epochs": 2, "batch_size": 4, "optimizer": "sgd"}
    fit = assert_as_the_reference(fleet, data, offsets=offsets, **options)
    assert fit.status == ["trained", "diverged", "no_data", "trained", "no_data"]
    alone = te.train(fleet[3], series[3:4], **options)
    assert_same_bits(fit.network.weights[3], alone.network.weights[0])


def test_models_with_different_step_counts_in_several_launches(monkeypatch):
    monkeypatch.setattr("tsengine.backends.triton.drivers.train._MODELS_PER_PROGRAM", 1)
    shares, options = [], {"offsets": [0, 4, 12, 17], "batch_size": 2, "schedule": "cosine"}
    assert_as_the_reference(linear().repeat(3), values(0, 17), epochs=2, **options)
    te.train(linear().repeat(3), values(0, 17), epochs=1, progress=shares.append, **options)
    assert shares == sorted(shares)
    assert shares[0] < shares[-1] == 1


def test_a_listener_can_end_a_run_that_would_take_hours():
    def listener(share):
        raise TimeoutError(share)

    with pytest.raises(TimeoutError, match="e-"):
        te.train(linear(), values(0, 1, 10**4), epochs=10**6, progress=listener)


def test_a_batch_past_the_limit_steps_on_the_kernels(in_the_kernel, monkeypatch):
    jobs = []
    monkeypatch.setattr(reference, "train", lambda *job: jobs.append(job) or in_the_kernel(*job))
    monkeypatch.setattr(limits, "MAX_BATCH", 0)
    check_rows(linear(), 2)
    assert len(jobs) == 1


TEAMS = {
    "narrow": ([layers.RNN(2, "relu"), layers.Last(), layers.Dense(1)], 70),
    "lone": ([layers.GRU(12), layers.Last(), layers.Dense(1)], 4),
    "wide": ([layers.Flatten(), layers.Dense(150, "tanh"), layers.Dense(1)], 70),
}


@pytest.mark.parametrize("name", TEAMS)
def test_a_shared_model_is_trained_by_the_whole_grid(name, launches):
    listed, batch = TEAMS[name]
    network, series = network_of(*listed, window=2), values(0, 2, batch + 3)
    options = {"epochs": 2, "batch_size": batch, "validation": 2, "clip": 0.1, "lr": 0.01}
    with programs_side_by_side(3) if INTERPRETED else nullcontext():
        assert_as_the_reference(network, series, **options)
    assert all(plan.team.whole_grid for plan in launches.plans)
    assert min(launches.programs) >= 3


def test_a_model_from_a_fleet_keeps_its_bits_alone(launches):
    fleet = fleet_of(te.Network(2, [layers.GRU(12), layers.Last(), layers.Dense(1)]), 2)
    series = values(0, 2, 9).float()
    whole, alone = te.train(fleet, series, steps=1), te.train(fleet[1], series[1:], steps=1)
    assert_same_bits(whole.network.weights[1], alone.network.weights[0])
    assert launches.plans[0] == launches.plans[-1]


def test_the_sales_rnn_keeps_its_activations_and_their_gradients_in_registers(launches):
    network = te.from_torch(te.models.SalesRNN(), torch.zeros(2, 7, 1)).repeat(2)
    assert_as_the_reference(network, values(0, 2, 45).float(), rtol=1e-5, steps=2)
    memory = launches.plans[0].memory  # its one slot in scratch is for summing the lanes
    assert (memory.value_rows, memory.gradient_rows) == (network.weights.shape[1], 0)

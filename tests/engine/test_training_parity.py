"""In float64, `train` follows a plain `torch.optim` loop to 1e-9 over 100 steps."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tsengine as te
from tests.engine.torch_loop import assert_follows, torch_loop
from tests.parity import assert_same_bits, threads
from tests.strategies import fleet_of, networks, seeds, values
from tsengine import layers
from tsengine.layers.architecture import _KINDS

pytestmark = pytest.mark.usefixtures("poisoned")

HEAD = [layers.Last(), layers.Dense(2)]
CHAINS = {
    "dense": [layers.Flatten(), layers.Dense(9, "relu"), layers.Dense(5, "gelu"), layers.Dense(2)],
    "conv": [
        *(layers.Conv1d(5, 3, "relu", 1, 2), layers.Conv1d(3, 2, "tanh", "causal", dilation=2)),
        *(layers.Flatten(channels_first=True), layers.Dense(2)),
    ],
    "pools": [
        *(layers.Dense(4), layers.Activate("leaky_relu"), layers.MaxPool(2), layers.AvgPool(2, 1)),
        *(layers.Mean(), layers.Dense(2)),
    ],
    "elman": [layers.RNN(8, "relu", biases=1), layers.RNN(3), *HEAD],
    "gru": [layers.GRU(5), *HEAD],
    "lstm": [layers.LSTM(5), *HEAD],
    "every step": [layers.RNN(4), layers.Dense(2)],
    "scalings": [
        *(layers.Scale(0.5, 2), layers.Normalize(3), layers.Flatten(), layers.Dense(2)),
        *(layers.LinearSkip(), layers.Skip(2), layers.Denormalize(), layers.Unscale()),
    ],
}
RECIPES = [
    {"loss": "mae"},
    {"loss": "huber", "delta": 0.3, "reduction": "sum"},
    {"loss": "pinball", "quantile": 0.9, "shuffle": "once"},
    {"loss": "cross_entropy", "shuffle": False},
    {"eps": 1e-3, "betas": (0.8, 0.9), "weight_decay": 0.1, "schedule": "cosine"},
    {"optimizer": "adamw", "weight_decay": 0.1, "schedule": "one_cycle", "batch_size": None},
    {"optimizer": "sgd", "clip": 0.2, "batch_size": 3},
    {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1},
]


def network_of(name):
    return te.Network(6, CHAINS[name], dtype=torch.float64)


def kernels():
    """The C++ trainer on each instruction set, and the definition."""
    return [te.backend("reference"), *(te.backend("cpu", isa=isa) for isa in te.instruction_sets())]


def test_every_kind_of_layer_is_covered():
    assert {layer.kind for chain in CHAINS.values() for layer in chain} == set(_KINDS)


def check_rows(network, options):
    """49 rows in batches of 16 leave a last batch of one."""
    options = {"steps": 100, "batch_size": 16, "lr": 0.01, "seed": 3} | options
    x, y = values(0, 49, 6, 1), values(1, *network.architecture.graph.output_size(49))
    if options.get("loss") == "cross_entropy":
        y = y.argmax(-1).double()
    y[values(2, *y.shape) > 1] = torch.nan
    expected = torch_loop(network, x, y, **options)
    for context in kernels():
        with context:
            assert_follows(te.train(network, (x, y), **options), expected)


@pytest.mark.parametrize("name", CHAINS)
def test_each_kind_of_layer(name):
    check_rows(network_of(name), {})


@pytest.mark.parametrize("name", ["scalings", "every step"])
@pytest.mark.parametrize("options", RECIPES, ids=str)
def test_each_loss_optimizer_and_schedule(name, options):
    check_rows(network_of(name), options)


def windows_of(network, series, horizon):
    spans = torch.cat([one.unfold(0, network.window + horizon, 1).mT for one in series])
    return spans, spans[:, network.window :, list(network.architecture.graph.targets)]


@settings(max_examples=40)
@given(networks(smooth=True), st.integers(1, 7), st.sampled_from([2, 7, 40, 300]), seeds)
def test_any_network_through_its_rollout(network, unroll, batch_size, seed):
    network, reach = fleet_of(network, 1), network.window + unroll
    series = [values(seed + n, reach + n, network.channels) for n in (0, 30, 8)]
    offsets = torch.tensor([0, *map(len, series)]).cumsum(0)
    options = {"steps": 4, "batch_size": batch_size, "unroll": unroll, "optimizer": "sgd"}
    expected = torch_loop(network, *windows_of(network, series, unroll), clip=1, **options)
    for context in kernels():
        with context:
            fit = te.train(network, torch.cat(series), offsets=offsets, clip=1, **options)
        assert_follows(fit, expected)


def test_a_normalised_network_through_its_rollout():
    network, series = network_of("scalings"), values(0, 2, 40, 1).cumsum(1)
    options = {"steps": 100, "batch_size": 25, "unroll": 5, "loss": "mae", "lr": 0.003}
    expected = torch_loop(network, *windows_of(network, series, 5), **options)
    assert_follows(te.train(network, series, **options), expected)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_batch_that_threads_share(count):
    network = te.Network(6, [layers.GRU(24), *HEAD], dtype=torch.float64)
    x, y, options = values(0, 700, 6, 1), values(1, 700, 2), {"steps": 5, "batch_size": 600}
    with threads(count):
        assert_follows(te.train(network, (x, y), **options), torch_loop(network, x, y, **options))


@settings(max_examples=20)
@given(networks(), st.sampled_from([3, 32, 400]), st.sampled_from([None, 3]), seeds)
def test_a_model_depends_on_its_own_data_and_seed_alone(network, batch_size, unroll, seed):
    lengths = [30, 500, 90, 31, 260]
    series = [values(seed + n, n, network.channels).float() for n in lengths]
    fleet = fleet_of(network, 5).float()

    def trained(rows):
        offsets = torch.tensor([0, *(lengths[row] for row in rows)]).cumsum(0)
        data = torch.cat([series[row] for row in rows])
        options = {"batch_size": batch_size, "unroll": unroll, "validation": 4, "clip": 1}
        fit = te.train(fleet[rows], data, offsets=offsets, steps=6, seed=seed, **options)
        return torch.cat([fit.network.weights, fit.losses, fit.validation_losses], dim=1)

    with threads(1):
        together = trained([0, 1, 2, 3, 4])
    with threads(3):
        for rows in ([1], [0], [4, 3, 1, 0]):
            assert_same_bits(trained(rows), together[rows])

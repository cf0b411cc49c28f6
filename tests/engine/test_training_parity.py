"""In float64, `train` follows a plain `torch.optim` loop to 1e-9 over 100 steps."""

import pytest
import torch

import tsengine as te
from tests.engine.torch_loop import assert_follows, torch_loop
from tests.graphs import blocks, features
from tests.graphs.fixed import GRAPHS
from tests.graphs.forecasters import random_network
from tests.parity import assert_parity, assert_same_bits, for_draws, largest, threads
from tests.strategies import draws, fleet_of, random_input, some_passes, values
from tsengine import layers

pytestmark = pytest.mark.usefixtures("poisoned")

HEAD = [layers.Last(), layers.Dense(2)]
LAYERS = {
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
    **GRAPHS,
}
RECIPES = [
    {"loss": "mae"},
    {"loss": "huber", "delta": 0.3, "reduction": "sum"},
    {"loss": "pinball", "quantile": 0.9, "shuffle": "once"},
    {"loss": "cross_entropy", "shuffle": False},
    {"eps": 1e-3, "betas": (0.8, 0.9), "weight_decay": 0.1, "schedule": "cosine"},
    {"optimizer": "adamw", "weight_decay": 0.1, "schedule": "one_cycle", "batch_size": None},
    {"optimizer": "adamw"},
    {"optimizer": "adamw", "weight_decay": 0},
    {"optimizer": "sgd", "clip": 0.2, "batch_size": 3},
    {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1},
]


def network_of(name):
    return te.Network(6, LAYERS[name], dtype=torch.float64)


def trainers():
    """The C++ trainer on each instruction set, and the definition."""
    return [te.backend("reference"), *(te.backend("cpu", isa=isa) for isa in te.instruction_sets())]


def test_every_kind_of_layer_is_covered():
    assert {layer.kind for listed in LAYERS.values() for layer in listed} == set(layers.KINDS)


def check_rows(network, options):
    """49 rows in batches of 16 leave a last batch of one."""
    options = {"steps": 100, "batch_size": 16, "lr": 0.01, "seed": 3} | options
    x, y = values(0, 49, 6, 1), values(1, *network.architecture.graph.output_size(49))
    if options.get("loss") == "cross_entropy":
        y = y.argmax(-1).double()
    y[values(2, *y.shape) > 1] = torch.nan
    expected = torch_loop(network, x, y, **options)
    for context in trainers():
        with context:
            assert_follows(te.train(network, (x, y), **options), expected)


@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_layer(name):
    check_rows(network_of(name), {})


@pytest.mark.parametrize("name", ["scalings", "every step"])
@pytest.mark.parametrize("options", RECIPES, ids=str)
def test_each_loss_optimizer_and_schedule(name, options):
    check_rows(network_of(name), options)


@pytest.mark.parametrize("head", [[layers.Flatten()], []], ids=["flat", "every step"])
def test_a_quantile_for_each_output(head):
    network = te.Network(6, [layers.Dense(4, "tanh"), *head, layers.Dense(3)], dtype=torch.float64)
    check_rows(network, {"loss": "pinball", "quantile": [0.1, 0.5, 0.9]})


def windows_of(network, series, horizon):
    """Windows with the steps after them, and their targets."""
    window, ahead = network.window, network.architecture.outputs // network.roles.count("target")
    last_forecast = (horizon - 1) // ahead * ahead
    span = window + max(horizon, last_forecast + network.future_steps)
    spans = torch.cat([one.unfold(0, span, 1).mT for one in series])
    return spans, spans[:, window : window + horizon, list(network.architecture.graph.targets)]


def trainable_network(rng, **options):
    while True:
        network = random_network(rng, **options)
        if network.architecture.graph.stages[-1].trainable:
            return network


def random_training(kernels, rng, network):
    """Series, a fleet that shares them or has a model for each, options, and torch's loop."""
    unroll, models = kernels.size(rng.randint(1, 7), 2), rng.choice([1, 3])
    shortest = network.window + unroll + network.future_steps
    extra = (0, kernels.size(30, 1), kernels.size(8, 0))
    series = [values(rng.getrandbits(31), shortest + n, network.channels) for n in extra]
    offsets = torch.tensor([0, *map(len, series)]).cumsum(0)
    options = {"steps": kernels.size(4, 2), "batch_size": rng.choice([2, 7, 40, 300]), "clip": 1}
    options |= {"unroll": unroll, "optimizer": "sgd", "lr": 0.02, "shuffle": models == 1}
    fleet, groups = fleet_of(network, models), [series] if models == 1 else [[s] for s in series]

    def by_engine(dtype):
        return te.train(fleet[:].to(dtype), torch.cat(series), offsets=offsets, **options)

    def by_torch(dtype):
        fits = [
            torch_loop(model, *(t.to(dtype) for t in windows_of(model, own, unroll)), **options)
            for model, own in zip(fleet[:].to(dtype), groups, strict=True)
        ]
        return [torch.cat(parts) for parts in zip(*fits, strict=True)]

    return by_engine, by_torch


@for_draws(70, triton=2, covering=features.OF_GRAPHS)
def test_any_network_through_its_rollout(kernels, rng):
    network = trainable_network(rng, family=blocks.WINDOWED)
    by_engine, by_torch = random_training(kernels, rng, network)
    expected = by_torch(torch.float64)
    for build in kernels.variants(some_passes(rng)):
        with build:
            assert_follows(by_engine(torch.float64), expected)
    return features.of_graph(network)


@for_draws(12, triton=1)
def test_any_network_in_float32(kernels, rng):
    by_engine, by_torch = random_training(kernels, rng, trainable_network(rng, smooth=True))
    exact, rounded = by_torch(torch.float64)[0], by_torch(torch.float32)[0]
    for build in kernels.variants(some_passes(rng)):
        with build:
            assert_parity(by_engine(torch.float32).network.weights, exact, largest(exact), rounded)


@for_draws(30, triton=1)
def test_any_network_on_rows_with_adam(kernels, rng):
    network = fleet_of(trainable_network(rng), 1)
    x = random_input(rng, network, kernels.size(49, 3))
    y = values(1, *network.architecture.graph.output_size(len(x)))
    options = {"steps": kernels.size(5, 2), "batch_size": 16, "eps": 1e-4, "weight_decay": 0.1}
    options["optimizer"] = rng.choice(["adam", "adamw"])
    expected = torch_loop(network, x, y, **options)
    for build in kernels.variants(some_passes(rng)):
        with build:
            assert_follows(te.train(network, (x, y), **options), expected)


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


def test_a_model_depends_on_its_own_data_and_seed_alone():
    for rng in draws("training alone", 20):
        batch_size, unroll = rng.choice([3, 32, 400]), rng.choice([None, 3])
        check_alone(trainable_network(rng), batch_size, unroll, rng.getrandbits(31))


def check_alone(network, batch_size, unroll, seed):
    lengths = [network.window + extra for extra in (20, 490, 80, 21, 250)]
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

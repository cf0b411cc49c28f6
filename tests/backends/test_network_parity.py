"""Random architectures and shapes against `torch.nn`, on every backend and instruction set."""

from functools import partial

import pytest
import torch

import tsengine as te
from tests.graphs import features
from tests.graphs.forecasters import random_network
from tests.oracle.network import Oracle
from tests.parity import assert_parity, by_reference, for_draws, largest, summed_terms
from tests.strategies import (
    BATCHES,
    draws,
    fleet_of,
    random_fleet,
    random_input,
    some_passes,
    values,
)
from tsengine import layers

pytestmark = pytest.mark.usefixtures("poisoned")
ROWS, FEW_MODELS = 390, 9
SCALES = [1, 1, 50]


def test_one_build_has_sixteen_lanes():
    assert {"avx512", "emulated-avx512"} & set(te.instruction_sets()), "build with `make test`"


def in_batches(fleet, x, model_index, batch):
    """The first two batches at the drawn size, and the rest as one."""
    rows = torch.arange(len(x)).tensor_split([batch, 2 * batch])
    if model_index is None and len(fleet) > 1:
        return torch.cat([fleet[part](x[part]) for part in rows if len(part)])
    return torch.cat([fleet(x[i], None if model_index is None else model_index[i]) for i in rows])


def by_torch(fleet, x, model_index=None):
    """The oracle runs model by model, so the reference stands in for it on a large fleet."""
    if len(fleet) > FEW_MODELS:
        return by_reference(fleet[:].to(x), x, model_index)
    return Oracle(fleet)(x, fleet.weights.to(x), model_index)


@for_draws(150, triton=6, covering=features.OF_GRAPHS)
def test_forward(kernels, rng):
    network, rows, batch = random_network(rng), kernels.size(ROWS, 3), rng.choice(BATCHES)
    fleet, model_index = random_fleet(rng, network, rows)
    x, single = random_input(rng, network, rows, rng.choice(SCALES)), fleet[:].float()
    exact, rounded = by_torch(fleet, x, model_index), by_torch(fleet, x.float(), model_index)
    terms = summed_terms(fleet, x, model_index)
    for build in kernels.variants(some_passes(rng)):
        with build:
            assert_parity(in_batches(fleet, x, model_index, batch), exact, terms)
            assert_parity(in_batches(single, x.float(), model_index, batch), exact, terms, rounded)
    return features.of_graph(network)


def gradients(fleet, x, model_index, dy):
    return torch.ops.tsengine.backward(dy, x, fleet.weights.detach(), fleet.spec, model_index)


def gradients_by_torch(fleet, x, model_index, dy):
    leaves = [x.clone().requires_grad_(), fleet.weights.clone().requires_grad_()]
    y = Oracle(fleet)(*leaves, model_index) + 0 * leaves[0].sum()  # it may depend on neither
    return torch.autograd.grad(y, leaves, dy, materialize_grads=True)


def check_backward(kernels, fleet, x, model_index, seed, dtype, passes=()):
    dy = values(seed + 1, *fleet.architecture.graph.output_size(len(x)))
    # A weight's gradient sums a term from each row, so find those with a model for each row.
    rows = torch.arange(len(x)) % len(fleet) if model_index is None else model_index
    dx, by_row = by_reference(gradients, fleet[rows], x, None, dy)
    inside = largest(dy) * summed_terms(fleet, x, model_index)
    terms = (max(largest(dx), inside), max(largest(by_row.abs().sum(0)), inside))

    expected = gradients_by_torch if len(fleet) <= FEW_MODELS else partial(by_reference, gradients)
    exact = rounded = expected(fleet, x, model_index, dy)
    arguments = (fleet[:].to(dtype), x.to(dtype), model_index, dy.to(dtype))
    if dtype != x.dtype:
        rounded = expected(*arguments)
    for build in kernels.variants(passes):
        with build:
            for results in zip(gradients(*arguments), exact, terms, rounded, strict=True):
                assert_parity(*results)


def check_random_backward(kernels, rng, network, scale, dtype):
    batch = kernels.size(rng.choice(BATCHES), 2)
    fleet, model_index = random_fleet(rng, network, batch)
    x = random_input(rng, network, batch, scale)
    check_backward(kernels, fleet, x, model_index, rng.getrandbits(31), dtype, some_passes(rng))
    return features.of_graph(network)


@for_draws(150, triton=4, covering=features.OF_GRAPHS)
def test_backward_in_float64(kernels, rng):
    network = random_network(rng)
    return check_random_backward(kernels, rng, network, rng.choice(SCALES), torch.float64)


@for_draws(50, triton=2)
def test_backward_in_float32(kernels, rng):
    check_random_backward(kernels, rng, random_network(rng, smooth=True), 1, torch.float32)


def test_to_torch_gives_the_same_function():
    for rng in draws("to_torch", 60):
        network = fleet_of(random_network(rng), 1)
        x = random_input(rng, network, 9)
        assert_parity(network.to_torch()(x), by_torch(network, x), summed_terms(network, x))


@for_draws(80, triton=5)
def test_nan_and_infinity_spread_as_in_torch_and_stay_in_their_series(kernels, rng):
    network = fleet_of(random_network(rng), 1).float()
    x = random_input(rng, network, 20).float()
    is_nan = x.clone()
    is_nan[7].view(-1)[rng.randrange(x[7].numel())] = rng.choice([torch.nan, torch.inf])
    others, expected = torch.arange(20) != 7, by_torch(network, is_nan.double()).isnan()
    for build in kernels.each():
        with build:
            y = network(is_nan)
            assert torch.equal(y.isnan(), expected)
            assert torch.equal(y[others], network(x)[others])


AT_THE_LIMITS = {
    "window": (8192, [layers.Normalize(), layers.Flatten(), layers.Dense(2), layers.Denormalize()]),
    "long mean": (8192, [layers.Dense(2, "sigmoid"), layers.Mean()]),
    "long recurrence": (2000, [layers.LSTM(3), layers.Last()]),
    "width": (3, [layers.GRU(300), layers.Last(), layers.Dense(4096, "tanh"), layers.Dense(1)]),
    "depth": (3, [layers.Dense(9, "tanh")] * 64),
}


@pytest.mark.parametrize("batch", [1, 3, 30])
@pytest.mark.parametrize("case", AT_THE_LIMITS)
def test_large_networks(kernels, case, batch):
    if kernels.size(batch, 0) == 0 and batch != 3:
        pytest.skip("each of these batches is one tile, which takes long to interpret")
    window, chain = AT_THE_LIMITS[case]
    window = kernels.size(window, 300 if case == "window" else 10)
    network = fleet_of(te.Network(window, chain, dtype=torch.float64), 1)
    x = 100 + values(0, batch, network.window, 1)
    x = x.float().double()
    exact, rounded = by_reference(network, x), by_reference(network[0].float(), x.float())
    assert_parity(network[0].float()(x.float()), exact, summed_terms(network, x), rounded)
    if batch == 3:
        check_backward(kernels, network, x, None, 0, torch.float64)


@pytest.mark.parametrize("window", [100, 192, 336, 1024, 8192])
@pytest.mark.parametrize("seed", range(3))
def test_a_long_sum_of_terms_of_one_sign(compiled, window, seed):
    if compiled.size(seed, 0) != seed:
        pytest.skip("one seed is enough to interpret")
    torch.manual_seed(seed)
    network = te.Network(window, [layers.Flatten(), layers.Dense(1, bias=False)])
    network.weights.detach().uniform_(0, 2 / window)
    x = 100 + torch.randn(compiled.size(300, 32), window, 1)
    exact = by_reference(network[0].double(), x.double())
    assert_parity(network(x), exact, largest(exact), by_reference(network, x))

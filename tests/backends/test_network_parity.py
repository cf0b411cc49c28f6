"""Random architectures and shapes against the float64 reference, on every instruction set."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tsengine as te
from tests.parity import assert_parity, by_reference, for_all, largest, summed_terms
from tests.strategies import batches, fleet_of, fleets, networks, seeds, values
from tsengine import layers

pytestmark = pytest.mark.usefixtures("poisoned")
ROWS = 390
scales = st.sampled_from([1, 1, 50])


def test_one_build_has_sixteen_lanes():
    assert {"avx512", "emulated-avx512"} & set(te.instruction_sets()), "build with `make test`"


def in_batches(fleet, x, model_index, batch):
    """The first two batches at the drawn size, and the rest as one."""
    rows = torch.arange(len(x)).tensor_split([batch, 2 * batch])
    if model_index is None and len(fleet) > 1:
        return torch.cat([fleet[part](x[part]) for part in rows if len(part)])
    return torch.cat([fleet(x[i], None if model_index is None else model_index[i]) for i in rows])


@for_all(networks(), batches, scales, seeds, st.data(), examples=150, triton=10)
def test_forward(kernels, network, batch, scale, seed, data):
    rows = kernels.size(ROWS, 3)
    fleet, model_index = data.draw(fleets(network, rows))
    x = values(seed, rows, network.window, network.channels, scale=scale)
    single = fleet[:].float()
    exact = by_reference(fleet, x, model_index)
    by_torch = by_reference(single, x.float(), model_index)
    terms = summed_terms(fleet, x, model_index)
    for build in kernels.each():
        with build:
            assert_parity(in_batches(fleet, x, model_index, batch), exact, terms)
            assert_parity(in_batches(single, x.float(), model_index, batch), exact, terms, by_torch)


def gradients(fleet, x, model_index, dy):
    return torch.ops.tsengine.backward(dy, x, fleet.weights.detach(), fleet.spec, model_index)


def check_backward(kernels, fleet, x, model_index, seed, dtype):
    dy = values(seed + 1, *fleet.architecture.graph.output_size(len(x)))
    exact = by_reference(gradients, fleet, x, model_index, dy)
    # A weight's gradient sums a term from each row, so find those with a model for each row.
    rows = torch.arange(len(x)) % len(fleet) if model_index is None else model_index
    dx, by_row = by_reference(gradients, fleet[rows], x, None, dy)
    inside = largest(dy) * summed_terms(fleet, x, model_index)
    terms = (max(largest(dx), inside), max(largest(by_row.abs().sum(0)), inside))

    arguments = (fleet[:].to(dtype), x.to(dtype), model_index, dy.to(dtype))
    by_torch = by_reference(gradients, *arguments)
    for build in kernels.each():
        with build:
            for results in zip(gradients(*arguments), exact, terms, by_torch, strict=True):
                assert_parity(*results)


@for_all(networks(), batches, scales, seeds, st.data(), examples=150, triton=8)
def test_backward_in_float64(kernels, network, batch, scale, seed, data):
    batch = kernels.size(batch, 2)
    fleet, model_index = data.draw(fleets(network, batch))
    x = values(seed, batch, network.window, network.channels, scale=scale)
    check_backward(kernels, fleet, x, model_index, seed, torch.float64)


@for_all(networks(smooth=True), batches, seeds, st.data(), examples=60, triton=4)
def test_backward_in_float32(kernels, network, batch, seed, data):
    batch = kernels.size(batch, 2)
    fleet, model_index = data.draw(fleets(network, batch))
    x = values(seed, batch, network.window, network.channels)
    check_backward(kernels, fleet, x, model_index, seed, torch.float32)


@settings(max_examples=60)
@given(networks(), seeds)
def test_the_reference_is_what_torch_modules_give(network, seed):
    network = fleet_of(network, 1)
    x = values(seed, 9, network.window, network.channels)
    assert_parity(by_reference(network, x), network.to_torch()(x), summed_terms(network, x))


@for_all(networks(), st.sampled_from([torch.nan, torch.inf]), seeds, examples=60, triton=10)
def test_nan_and_infinity_spread_as_in_torch_and_stay_in_their_series(
    kernels, network, poison, seed
):
    network = fleet_of(network, 1).float()
    x = values(seed, 20, network.window, network.channels).float()
    is_nan = x.clone()
    is_nan[7].view(-1)[seed % x[7].numel()] = poison
    others = torch.arange(20) != 7
    for build in kernels.each():
        with build:
            y = network(is_nan)
            assert torch.equal(y.isnan(), by_reference(network, is_nan).isnan())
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
    exact, by_torch = by_reference(network, x), by_reference(network[0].float(), x.float())
    assert_parity(network[0].float()(x.float()), exact, summed_terms(network, x), by_torch)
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

"""Each way to multiply keeps float32's precision and range. In the interpreter, tensor cores
truncate more than an H100's do."""

import pytest
import torch

import tsengine as te
from tests.parity import assert_parity, by_reference, largest, summed_terms
from tests.strategies import fleet_of, values
from tsengine.layers import GRU, LSTM, RNN, Conv1d, Dense, Flatten, Last

pytestmark = pytest.mark.usefixtures("on_triton")

# The window, the channels and the layers; and the products that a wide tile takes for them.
NETWORKS = {
    "MLP": (2, 9, [Flatten(), Dense(40, "relu"), Dense(9)], {"Split"}),
    "long MLP": (3, 50, [Flatten(), Dense(17, "relu"), Dense(50)], {"Streamed"}),
    "CNN": (3, 1, [Conv1d(20, 2, "relu", 1, 2), Conv1d(18, 2), Dense(1)], {"ByColumns", "ByRows"}),
    "RNN": (3, 1, [RNN(33), Last(), Dense(1)], {"Split", "Packed"}),
    "GRU": (2, 1, [GRU(20), Last(), Dense(1)], {"Split", "Packed"}),
    "LSTM": (2, 6, [LSTM(24), Last(), Dense(6)], {"Split", "Packed"}),
    "large LSTM": (2, 1, [LSTM(100), Last(), Dense(1)], {"Streamed"}),
}


def network_of(name, biased=True):
    window, channels, listed, _ = NETWORKS[name]
    network = fleet_of(te.Network(window, listed, channels=channels), 1)
    for stage in network.architecture.graph.stages:
        for block in stage.parameters.values():
            if len(block.shape) == 1 and not biased:
                network.weights[:, block.offset : block.offset + block.size] = 0
    return network


def products_in(plan):
    groups = [getattr(layer, "taps", ()) for layer in plan.graph.layers]
    groups += [gate.terms for layer in plan.graph.layers for gate in getattr(layer, "gates", ())]
    return {type(product).__name__ for group in groups for product in group}


def gradients(network, x, dy):
    return torch.ops.tsengine.backward(dy, x, network.weights, network.spec, None)


def check_passes(network, x):
    double = network[:].double()
    exact, terms = by_reference(double, x.double()), summed_terms(double, x.double())
    assert_parity(network(x), exact, terms, by_reference(network, x))
    dy = values(1, *exact.shape).float()
    exact = by_reference(gradients, double, x.double(), dy.double())
    both = zip(gradients(network, x, dy), by_reference(gradients, network, x, dy), strict=True)
    for (got, by_torch), right in zip(both, exact, strict=True):
        assert_parity(got, right, largest(right), by_torch)


@pytest.mark.parametrize("tiles", ["wide", "few", "lone", "plain"])
@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_in_each_tile(name, tiles, force_tiles, launches):
    force_tiles(tiles)
    network = network_of(name)
    check_passes(
        network, values(0, 2 if tiles == "lone" else 19, network.window, network.channels).float()
    )
    assert tiles != "wide" or products_in(launches.plans[0]) >= NETWORKS[name][3]
    assert launches.plans[0].graph.tiling.tensor_cores == (tiles in ("wide", "few"))


@pytest.mark.parametrize("scale", [1e-25, 300, 1e25], ids=["tiny", "saturating", "huge"])
@pytest.mark.parametrize("name", NETWORKS)
def test_tensor_cores_keep_parity_at_any_scale(name, scale, force_tiles):
    """Without biases, a tiny input gives a tiny state and output, which float16 would lose."""
    force_tiles("wide")
    network = network_of(name, biased=scale > 1)
    check_passes(network, scale * values(0, 19, network.window, network.channels).float())


@pytest.mark.parametrize("name", NETWORKS)
def test_infinity_and_nan_go_as_far_as_in_torch(name, force_tiles):
    force_tiles("wide")
    network = network_of(name)
    x = values(0, 6, network.window, network.channels).float()
    x[:4, -1, 0] = torch.tensor([torch.inf, -torch.inf, torch.nan, torch.finfo().max])
    expected = by_reference(network, x)
    assert expected[4:].isfinite().all()
    torch.testing.assert_close(network(x), expected, equal_nan=True, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("columns", [1, 20, 200], ids=["packed", "held", "streamed"])
def test_an_infinite_factor_meets_no_zero_part(columns, force_tiles):
    """Whole numbers have no second part, and infinity times zero would be NaN."""
    force_tiles("wide")
    network = te.Network(1, [RNN(20, "relu"), Last()], channels=columns)
    network.weights.requires_grad_(False).fill_(2)
    network.weights[0, 0], x = torch.inf, torch.ones(2, 1, columns)
    x[1, 0, 0] = torch.inf
    expected = torch.full((2, 20), torch.inf)
    expected[0, 1:] = 2 * columns + 4
    assert torch.equal(network(x), expected)


@pytest.mark.parametrize("columns", [128, 256 * 30])
def test_truncation_does_not_add_up_in_a_long_sum_of_one_sign(columns, force_tiles):
    force_tiles("wide")
    steps = -(-columns // 256)
    network = te.Network(steps, [Flatten(), Dense(16)], channels=columns // steps)
    network.weights.requires_grad_(False).uniform_(0.5, 1)
    x = 1 + torch.rand(16, steps, columns // steps)
    exact = by_reference(network[:].double(), x.double())
    assert_parity(network(x), exact, largest(exact))

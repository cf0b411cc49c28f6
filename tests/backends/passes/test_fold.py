import gc
import weakref

import pytest
import torch

import tsengine as te
from tests.backends.passes.programs import after, assert_rolls_out_as_torch, kinds, network_of
from tests.graphs.features import of_passes
from tests.oracle.rollout import rollout as rollout_by_torch
from tests.parity import assert_parity, assert_same_bits, largest, threads
from tests.strategies import fleet_of, values
from tsengine.layers import (
    Activate,
    Add,
    AvgPool,
    Constant,
    Conv1d,
    Dense,
    Flatten,
    Last,
    Multiply,
    Pad,
    Scale,
    Subtract,
    Transpose,
    Unscale,
    Weight,
)

PASSES = ("prune", "merge", "fold")
LINEAR = [Conv1d(8, 3), Flatten(), Dense(16), Dense(1)]
DECOMPOSED = [
    *(Pad(2, 2, "edge"), AvgPool(5, 1, name="trend"), Transpose(), Dense(2, name="of trend")),
    *(Subtract(inputs=["input", "trend"]), Transpose(), Dense(2), Add(inputs=["of trend", -1])),
    Transpose(),
]
GAIN = [Weight(3, value=0.5), Multiply(inputs=[-2, -1])]
BATCH_NORM = [Conv1d(3, 3, padding=1), *GAIN, Weight(3), Add(inputs=[-2, -1]), Activate("tanh")]
FORMS = {
    "per step": [*BATCH_NORM, Flatten(), Dense(3)],
    "to a shared matrix": [*DECOMPOSED, Flatten()],
    "to several matrices": [*DECOMPOSED, *GAIN, Flatten()],
}


@pytest.mark.parametrize("layers", [LINEAR, [*DECOMPOSED, Flatten()]], ids=["chain", "DLinear"])
def test_a_linear_network_becomes_one_product(compiled, layers):
    network = network_of(24, layers)
    program = after(network, *PASSES)
    assert kinds(program) == ["Dense"]
    assert program.graph.multiply_adds == 24 * network.architecture.outputs
    assert_rolls_out_as_torch(network, 2)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_keeps_nan_where_torch_has_it(compiled, form):
    network, history = network_of(24, FORMS[form], channels=3), values(0, 3, 24, 3)
    assert {name for name in of_passes(network, 4) if "fold " in name} == {f"fold {form}"}
    assert_rolls_out_as_torch(network, 2)
    history[1, 5, 2] = torch.nan
    expected = rollout_by_torch(network, history, 2).isnan()
    assert expected[1].any()
    assert torch.equal(te.rollout(network, history, 2).isnan(), expected)


def test_it_leaves_a_bottleneck_which_is_cheaper_than_its_product():
    assert not after(network_of(24, [Flatten(), Dense(2), Dense(24)]), *PASSES).folds


def test_it_stops_at_an_activation():
    network = network_of(24, [*LINEAR[:-1], Activate("relu"), Dense(16), Dense(1)])
    assert kinds(after(network, *PASSES)) == ["Dense", "Activate", "Dense"]


CENTRED = {
    "the last value": [Last(), Subtract(inputs=["input", 0]), *LINEAR],
    "a constant": [Constant(1e6), Subtract(inputs=["input", 0]), *LINEAR],
    "Scale": [Scale(1e6, 2), *LINEAR],
}


@pytest.mark.parametrize("case", CENTRED)
def test_it_does_not_cross_an_exact_centring(compiled, case):
    network = te.Network(24, CENTRED[case]).requires_grad_(False)
    assert after(network, *PASSES).folds
    history = 1e6 + values(0, 30, 24, 1).float()
    exact = rollout_by_torch(network[0].double(), history.double(), 1)
    rounded = rollout_by_torch(network, history, 1)
    assert largest(exact) < 10
    assert_parity(te.rollout(network, history, 1), exact, largest(exact), rounded)


def step_with_an_optimizer(network):
    network.weights.grad = torch.ones_like(network.weights)
    torch.optim.SGD([network.weights], lr=0.01).step()


CHANGES = {
    "in place": lambda network: network.weights.mul_(0.5),
    "through data": lambda network: network.weights.data.mul_(0.5),
    "through NumPy": lambda network: network.weights.numpy().fill(0.01),
    "one bias": lambda network: network.layer_weights(1)["bias"][0, :1].add_(1),
    "a fixed weight": lambda network: network.layer_weights(0)["center"].add_(1),
    "an optimizer": step_with_an_optimizer,
    "other data": lambda network: setattr(network.weights, "data", network.weights / 2),
    "a state dict": lambda network: network.load_state_dict({"weights": network.weights / 2}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_folded_weights_follow_any_change(kernels, change):
    network = network_of(8, [Scale(), *LINEAR, Unscale()])
    assert after(network, *PASSES).folds
    with te.backend(kernels.name):
        assert_rolls_out_as_torch(network, 2)
        CHANGES[change](network)
        assert_rolls_out_as_torch(network, 2)


def test_folded_weights_are_kept_for_each_network_and_go_with_it():
    networks = [network_of(8, LINEAR) for _ in range(2)]
    program = after(networks[0], *PASSES)
    with torch.inference_mode():
        folded = [weakref.ref(program.weights(network.weights)) for network in networks]
    assert program.weights(networks[0].weights.detach()) is folded[0]()
    del networks[0]
    gc.collect()
    assert [one() is None for one in folded] == [True, False]


def test_torch_can_swap_weights_that_were_folded():
    network = network_of(8, LINEAR)
    assert_rolls_out_as_torch(network, 2)
    torch.utils.swap_tensors(network.weights, torch.nn.Parameter(network.weights / 2, False))
    assert_rolls_out_as_torch(network, 2)


def test_a_model_keeps_its_bits_however_it_is_taken_from_its_fleet(isa):
    fleet, history = fleet_of(te.Network(24, LINEAR), 3), torch.randn(3, 24)
    together = te.rollout(fleet, history, 5)
    for model in (fleet[1], fleet[1:2], fleet[[1]], list(fleet)[1], fleet[1][0]):
        assert_same_bits(te.rollout(model, history[1], 5), together[1])
        assert_same_bits(te.rollout(model, history[1], 5, bounds=(-1e9, None)), together[1])


def test_folded_weights_do_not_depend_on_the_threads():
    network, history = te.Network(200, LINEAR, dtype=torch.float64), values(0, 3, 200)
    with threads(1):
        expected = te.rollout(network[0], history, 2)
    with threads(3):
        assert_same_bits(te.rollout(network[0], history, 2), expected)

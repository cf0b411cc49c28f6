import pytest
import torch
from hypothesis import given, settings

import tsengine as te
from tests.strategies import rollouts, values
from tsengine import layers

pytestmark = pytest.mark.usefixtures("poisoned")


@pytest.mark.parametrize("state", ["window", "carry"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_gradcheck(state, outputs):
    chain = [layers.LSTM(2), layers.GRU(3), layers.Last(), layers.Dense(outputs)]
    fleet = te.Network(3, chain, roles=["past", "target", "future"], dtype=torch.float64).repeat(2)
    options = {"state": state, "offsets": [0, 4, 11], "origins": [3, -1], "paths": 2}

    def roll(weights, history, future, noise, high):
        network = fleet[:]
        del network.weights
        network.weights = weights
        bounds = (None, high)
        return te.rollout(network, history, 4, future=future, noise=noise, bounds=bounds, **options)

    inputs = (fleet.weights, values(0, 11, 3), values(1, 2, 4), values(2, 2).abs(), values(3, 2))
    assert torch.autograd.gradcheck(roll, [tensor.requires_grad_() for tensor in inputs])


@settings(max_examples=40)
@given(rollouts(normalize=False))
def test_the_kernels_give_the_references_gradients_for_every_mix_of_options(case):
    network, history, steps, options = case
    leaves = [network.weights.requires_grad_(), history.requires_grad_()]
    results = []
    for name in ("cpu", "reference"):
        with te.backend(name):
            forecasts = te.rollout(network, history, min(steps, 7), **options)
            results.append(torch.autograd.grad(forecasts, leaves, values(0, *forecasts.shape)))
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)


def test_a_class_has_a_gradient_of_zero():
    network = te.Network(3, [layers.Flatten(), layers.Dense(4)])
    te.rollout(network, torch.rand(2, 3), 3, feedback="argmax").sum().backward()
    assert not network.weights.grad.any()

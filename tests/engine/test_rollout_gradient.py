import pytest
import torch

import tsengine as te
from tests.oracle.rollout import rollout as rollout_by_torch
from tests.parity import for_draws
from tests.strategies import random_rollout, some_passes, values
from tsengine import layers, memory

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


@for_draws(40, triton=1)
def test_the_gradients_are_torchs_for_every_mix_of_options(kernels, rng):
    network, history, steps, options = random_rollout(rng, kernels.size(4, 1), kernels.size(7, 2))
    options.pop("feedback", None)
    leaves = [network.weights, history, *(options.get(name) for name in ("future", "noise"))]
    leaves = [leaf.requires_grad_() for leaf in leaves if leaf is not None]

    def gradients(roll_out):
        forecasts = roll_out(network, history, steps, **options) + 0 * history.sum()
        dy = values(0, *forecasts.shape)
        return torch.autograd.grad(forecasts, leaves, dy, materialize_grads=True)

    expected = gradients(rollout_by_torch)
    for build in kernels.variants(some_passes(rng)):
        with build:
            torch.testing.assert_close(gradients(te.rollout), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("count", [1, 3, 37])
@pytest.mark.parametrize(
    ("chain", "future_steps"),
    [
        ([layers.GRU(3), layers.Last(), layers.Dense(1)], 0),
        ([layers.Flatten(), layers.Dense(20, "tanh"), layers.Dense(3)], 0),
        (
            [
                layers.Flatten(),
                layers.Dense(2, name="past"),
                layers.Flatten(inputs="future"),
                layers.Dense(2),
                layers.Add(inputs=(-1, "past")),
            ],
            2,
        ),
        (
            [layers.Last(), layers.Slice(1, 2, axis="width")],
            0,
        ),  # the output is a view of the window
    ],
)
def test_a_plain_rollout_goes_backward_in_one_kernel_call(
    isa, monkeypatch, chain, future_steps, count
):
    roles = ["past", "target", "future"]
    fleet = te.Network(6, chain, roles=roles, future_steps=future_steps).double().repeat(2)
    history, future = values(0, count, 9, 3), values(1, count, 20, 1)
    leaves = [fleet.weights, history.requires_grad_(), future.requires_grad_()]
    options = {"future": future, "origins": [7, 9], "model_index": torch.arange(count) % 2}

    def gradients(leaves):
        forecasts = te.rollout(fleet, history, 17, **options)
        return torch.autograd.grad(forecasts, leaves, values(2, *forecasts.shape))

    with te.backend("reference"):
        expected = gradients(leaves)
    monkeypatch.setattr("tsengine.ops.rollout.roll_out", None)
    torch.testing.assert_close(gradients(leaves), expected, rtol=1e-9, atol=1e-9)
    history.requires_grad_(False), future.requires_grad_(False)
    torch.testing.assert_close(gradients(leaves[:1]), expected[:1], rtol=1e-9, atol=1e-9)


def test_windows_that_fit_in_memory_only_once_are_refused(monkeypatch):
    network = te.Network(1000, [layers.Last(), layers.Dense(1)])
    forecasts = te.rollout(network, torch.zeros(1, 1000), 2, origins=[1000] * 10_000)  # 40 MB
    monkeypatch.setattr(memory, "available_memory", lambda: 100 << 20)
    with pytest.raises(MemoryError, match="the windows"):
        forecasts.sum().backward()


def test_a_class_has_a_gradient_of_zero():
    network = te.Network(3, [layers.Flatten(), layers.Dense(4)])
    te.rollout(network, torch.rand(2, 3), 3, feedback="argmax").sum().backward()
    assert not network.weights.grad.any()

import math

import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tsengine import layers

CHAIN = [layers.Conv1d(6, 3), layers.LSTM(5, biases=1), layers.Last(), layers.Dense(1)]
STARTS = ["torch", "xavier", "keras", 0.01]


def fleet(start):
    return te.Network(4, [*CHAIN, layers.LinearSkip()], start=start).repeat(2000)


def assert_uniform(weights, limit):
    assert 0.99 * limit < weights.abs().max() <= limit * (1 + 1e-6)
    assert abs(weights.std() * math.sqrt(3) / limit - 1) < 0.03
    assert abs(weights.mean()) < 0.04 * limit


def test_torch_initialisation():
    network = fleet("torch")
    assert_uniform(network.layer_weights(0)["weight"], 1 / math.sqrt(3))
    assert_uniform(network.layer_weights(1)["weight_hh"], 1 / math.sqrt(5))
    assert_uniform(network.layer_weights(3)["bias"], 1 / math.sqrt(5))


@pytest.mark.parametrize("start", ["xavier", "keras"])
def test_xavier_uniform_matrices(start):
    network = fleet(start)
    assert_uniform(network.layer_weights(0)["weight"], math.sqrt(6 / (3 + 18)))
    assert_uniform(network.layer_weights(1)["weight_ih"], math.sqrt(6 / (6 + 20)))
    assert_uniform(network.layer_weights(3)["weight"], math.sqrt(6 / (5 + 1)))


def test_keras_has_orthogonal_recurrences_and_no_bias_but_the_forget_gates():
    lstm = fleet("keras").layer_weights(1)
    assert_close(lstm["weight_hh"].mT @ lstm["weight_hh"], torch.eye(5).expand(2000, 5, 5))
    assert lstm["weight_hh"].mean(0).abs().max() < 0.03
    assert lstm["bias_ih"].unique(dim=0).tolist() == [[0] * 5 + [1] * 5 + [0] * 10]


def test_normal_initialisation_leaves_a_linear_skip_at_zero():
    drawn, skip = fleet(0.01).weights.detach().tensor_split([-4], dim=1)
    assert abs(drawn.std() / 0.01 - 1) < 0.01
    assert abs((drawn.abs() > 0.0196).float().mean() - 0.05) < 0.002
    assert not skip.any()


@pytest.mark.parametrize("start", STARTS)
def test_a_model_depends_on_its_seed_alone(start):
    network = te.Network(4, CHAIN, start=start, seed=5)
    assert torch.equal(network.repeat(3, seed=5).weights[:1], network.weights)
    many = te.Network(4, CHAIN).double().repeat(3, seed=[7, 8, 9], start=start).weights
    assert torch.equal(network.repeat(2, seed=[9, 7]).weights.double(), many[[2, 0]])
    assert len(many.unique(dim=0)) == 3


@pytest.mark.parametrize("start", ["glorot", -1.0, math.nan, True])
def test_an_unknown_initialisation_raises(start):
    with pytest.raises(ValueError, match="start, unless it is a standard deviation, must be"):
        te.Network(4, CHAIN, start=start)


def test_untrained_is_true_until_the_weights_change():
    network = te.Network(4, CHAIN)
    assert network.double().untrained
    assert network.repeat(2).untrained
    assert not te.train(network, torch.rand(1, 9).double(), steps=1).network.untrained
    network.weights.data[0, 3] += 1e-3
    assert not network.untrained

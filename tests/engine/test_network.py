import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tsengine import layers


def small(scale=2.0, **options):
    chain = [layers.Scale(1.0, scale), layers.RNN(8, "relu"), layers.Last(), layers.Dense(1)]
    return te.Network(7, [*chain, layers.Unscale()], **options)


def test_a_seed_fixes_the_weights_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    assert torch.equal(small(seed=3).weights, small(seed=3).weights)
    assert not torch.equal(small(seed=3).weights, small(seed=4).weights)
    small().repeat(2)[0].to_torch()
    assert torch.equal(torch.get_rng_state(), state)


def test_repeat_initialises_each_model_and_keeps_the_scaler():
    fleet = small().repeat(50, seed=1)
    assert len(fleet.layer_weights(1)["weight_hh"][:, 0, 0].unique()) == len(fleet) == 50
    assert fleet.layer_weights(0)["scale"].unique().tolist() == [2.0]
    assert torch.equal(fleet.weights[:3], small().repeat(3, seed=1).weights)


def test_a_stack_keeps_each_models_weights_and_scaler():
    networks, x = [small(2.0, seed=0), small(50.0, seed=1)], torch.randn(2, 7)
    fleet = te.stack(networks)
    assert_close(fleet(x), torch.cat([networks[0](x[:1]), networks[1](x[1:])]))
    assert_close(fleet(x, model_index=[1, 1]), networks[1](x))
    assert torch.equal(fleet[-1].weights, networks[1].weights)
    assert torch.equal(te.stack(fleet).weights, fleet.weights)
    fleet[0].weights.detach().zero_()
    assert torch.equal(fleet[0].weights, networks[0].weights)


def test_a_network_rebuilt_from_its_layers_keeps_the_scaler():
    assert torch.equal(te.Network(7, small(50.0).repeat(3).layers).weights, small(50.0).weights)
    with pytest.raises(ValueError, match="2 values for 1 channels"):
        te.Network(7, te.stack([small(2.0), small(50.0)]).layers)


def test_stacking_different_architectures_raises():
    with pytest.raises(ValueError, match="a different architecture"):
        te.stack([small(), te.Network(7, [layers.Dense(1)])])
    with pytest.raises(TypeError, match="dtype"):
        te.stack([small(), small(dtype=torch.float64)])
    with pytest.raises(ValueError, match="at least 1"):
        te.stack([])


def test_it_trains_as_its_torch_copy_does_and_the_scaler_stays_fixed():
    network = small(dtype=torch.float64)
    module, x = network.to_torch(), torch.randn(30, 7, dtype=torch.float64)
    for model in (network, module):
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(20):
            optimiser.zero_grad()
            (model(x) - x[:, -1:]).square().mean().backward()
            optimiser.step()
    assert_close(network(x), module(x), rtol=1e-9, atol=1e-9)
    assert network.layer_weights(0)["scale"].item() == 2.0


def test_an_axis_of_size_one_may_be_absent_or_anywhere():
    network, x = small(), torch.randn(3, 7)
    assert torch.equal(network(x), network(x[:, :, None]))
    assert torch.equal(network(x), network(x[:, None]))
    with pytest.raises(ValueError, match=r"x must have shape \[batch, 7, 1\], got \[3, 6\]"):
        network(x[:, 1:])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_gives_the_same_output(duplicate):
    network, x = small(), torch.randn(3, 7)
    te.rollout(network, x, 2)
    assert torch.equal(duplicate(network)(x), network(x))


def test_it_warns_when_pooling_loses_the_newest_input():
    chain = [layers.Conv1d(4, 3, padding=1, pool=3), layers.Flatten()]
    with pytest.warns(UserWarning, match="newest 1 of the 8 inputs"):
        te.Network(8, chain)


def test_a_torch_copy_refuses_a_window_of_another_length():
    module = te.Network(4, [te.layers.RNN(2), te.layers.Last()]).to_torch()
    with pytest.raises(ValueError, match=r"x must have shape \[batch, 4, 1\]"):
        module(torch.zeros(2, 9, 1))


def test_a_layers_weights_are_found_by_its_name():
    network = te.Network(3, [layers.Dense(2), layers.Dense(4, name="head")])
    assert torch.equal(network.layer_weights("head")["bias"], network.layer_weights(1)["bias"])
    with pytest.raises(te.InputError, match="no layer has the name 'tail'"):
        network.layer_weights("tail")


def test_a_second_derivative():
    stack = [te.layers.GRU(2), te.layers.Last(), te.layers.Dense(1)]
    network = te.Network(3, stack, dtype=torch.float64)
    x = torch.randn(2, 3, 1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(network, x, fast_mode=True)

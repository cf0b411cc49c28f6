"""Compares a network with the torch module that it was imported from."""

import copy

import torch

import tsengine as te


def imported(module, shape, **options):
    """The network, once it agrees with the module in float64: in its output, and in the gradients
    of the input and of every parameter."""
    module = module.double().eval()
    x = torch.randn(5, *shape, dtype=torch.float64, requires_grad=True)
    network = te.from_torch(module, x, **options)
    expected = options.get("call", type(module).__call__)(module, x * 1)
    y, weights = network(x).view(expected.shape), torch.randn_like(expected)
    assert_close(y, expected)

    trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
    theirs = gradients(expected, [x, *trainable.values()], weights)
    of_input, of_weights = gradients(y, [x, network.weights], weights)
    holder = copy.deepcopy(module).requires_grad_(False)
    for parameter in holder.parameters():
        parameter.zero_()
    network.with_weights(of_weights).copy_to(holder)
    assert_close([of_input, *map(holder.get_parameter, trainable)], theirs)
    return network


def gradients(y, inputs, weights):
    return torch.autograd.grad(y, inputs, weights, allow_unused=True, materialize_grads=True)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-10, atol=1e-11)


def kinds(network):
    return " ".join(layer.kind for layer in network.layers)

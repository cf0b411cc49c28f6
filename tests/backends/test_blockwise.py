"""Large chains of per-step stages run a few steps at a time when there is a backward pass."""

import pytest
import torch

import tsengine as te
from tsengine.layers import Activate, Add, Dense, Last, LayerNorm, MatMul, Softmax, Transpose

WINDOW = 45  # so that the last block is short
LAYERS = [
    Dense(24, name="embedded"),
    Transpose(),
    MatMul(inputs=["embedded", -1]),
    Softmax(),
    MatMul(inputs=[-1, "embedded"]),
    Activate("gelu"),
    Add(inputs=["embedded", -1]),
    LayerNorm(),
    Transpose(),
    Dense(1),
    Last(),
]


@pytest.mark.parametrize("batch", [1, 19])
@pytest.mark.parametrize("steps", [None, 2])
def test_gradients_are_those_of_the_reference(isa, batch, steps):
    network = te.Network(WINDOW, LAYERS).double()
    x = torch.randn(batch, WINDOW, 1, dtype=torch.float64, requires_grad=True)

    def results():
        y = te.rollout(network, x, steps) if steps else network(x)
        return y, torch.autograd.grad(y.square().sum(), [x, *network.parameters()])

    with te.backend("reference"):
        expected = results()
    torch.testing.assert_close(results(), expected, rtol=1e-9, atol=1e-11)

"""Networks, and comparisons with the reference, for tests at sizes that fill a GPU."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import tsengine as te
from tests.gpu.stand_ins import INTERPRETED
from tests.parity import assert_parity, by_reference, largest
from tsengine import layers
from tsengine.layers import GRU, LSTM, RNN, Conv1d, Dense, Flatten, Last

DEVICE = "cpu" if INTERPRETED else "cuda"
needs_a_gpu = pytest.mark.skipif(INTERPRETED, reason="needs a GPU")


def _normalised():
    hidden = [Dense(64, "relu"), Dense(64, "relu"), Dense(1)]
    skips = [layers.LinearSkip(), layers.Skip(24), layers.Denormalize()]
    return te.Network(168, [layers.Normalize(24), Flatten(), *hidden, *skips])


def _cnn():
    blocks = [Conv1d(32, 3, "relu", 1, 3), Conv1d(64, 2, "relu", 1, 3)]
    return te.Network(6, [*blocks, Flatten(), Dense(50, "relu"), Dense(1)])


def _pooled():
    body = [Conv1d(5, 2, "gelu", "causal"), layers.MaxPool(2), layers.Activate("silu")]
    return te.Network(8, [layers.Scale(1, 2), *body, layers.Mean(), Dense(1), layers.Unscale()])


def _residual():
    convolutions = [Conv1d(6, 2, "tanh", "causal", dilation=dilation) for dilation in (1, 2, 4)]
    return te.Network(12, [*convolutions, layers.Add(inputs=[0, -1]), Last(), Dense(1)])


def _attention():
    scores = [
        layers.Transpose(inputs="states"),
        layers.MatMul(inputs=["query", -1]),
        layers.Softmax(),
    ]
    encoder = [GRU(8, name="states"), Last(), Dense(8, name="query")]
    return te.Network(6, [*encoder, *scores, layers.MatMul(inputs=[-1, "states"]), Dense(1)])


# Between them they take every kind of tile and path.
NETWORKS = {
    "MLP": lambda: te.Network(4, [Flatten(), Dense(10, "tanh"), Dense(1)]),
    "CNN": _cnn,
    "RNN 8": lambda: te.Network(7, [RNN(8, "relu"), Last(), Dense(1)]),
    "LSTM 64": lambda: te.Network(24, [LSTM(64), Last(), Dense(1)]),
    "stacked GRU and RNN": lambda: te.Network(9, [GRU(20), RNN(13), Last(), Dense(1)]),
    "normalised MLP": _normalised,
    "scaled, pooled network": _pooled,
    "residual CNN": _residual,
    "GRU with attention": _attention,
    "network past the envelope": lambda: te.Network(
        5, [GRU(8), Last(), Dense(300, "tanh"), Dense(1)]
    ),
}


def normal(*size, dtype=torch.float32):
    """The same on every machine, so that a failure can be tried again in the interpreter."""
    generator = torch.Generator().manual_seed(sum(size))
    return torch.randn(size, dtype=dtype, generator=generator).to(DEVICE)


@torch.no_grad()
def forecasts(network, history, steps, options=None):
    return te.rollout(network, history, steps, **options or {})


def gradients(network, x, grad_output):
    """The output, and the gradients of the input and the weights."""
    x = x.detach().requires_grad_()
    y = network(x)
    return y.detach(), *torch.autograd.grad(y, [x, network.weights], grad_output)


def on_the_reference(function, arguments, dtype=torch.float64):
    """On the CPU, on copies of the arguments."""

    def moved(value):
        if isinstance(value, te.Network):
            return value[:].to("cpu", dtype)
        return value.detach().to("cpu", dtype if value.is_floating_point() else value.dtype)

    copies = tree_map_only((torch.Tensor, te.Network), moved, arguments)
    return tree_leaves(by_reference(function, *copies))


def assert_as_the_reference(function, *arguments, terms, got=None):
    """Each result of the call, or of `got`, has its `terms`. NaN must stand in the same places."""
    results = tree_leaves(function(*arguments) if got is None else got)
    expected = (on_the_reference(function, arguments, t) for t in (torch.float64, torch.float32))
    for result, exact, by_torch, term in zip(results, *expected, terms, strict=True):
        assert torch.equal(result.isnan().cpu(), exact.isnan())
        result, exact, by_torch = (x.cpu().nan_to_num(0) for x in (result, exact, by_torch))
        assert_parity(result, exact, max(term, largest(exact)), by_torch)


def assert_passes(network, x, grad_output):
    """The terms of a shared weight's gradient are the gradients that each row gives it."""

    def row_by_row(network, x, grad_output):
        return gradients(network[torch.arange(len(x)) % len(network)], x, grad_output)

    grad_output = grad_output * _clear_of_kinks(network, x, grad_output)[:, None]
    each = on_the_reference(row_by_row, (network, x, grad_output))[2]
    summed = largest(each.abs().sum(0) if len(network) == 1 else each)
    terms = largest(x), largest(grad_output), summed
    assert_as_the_reference(gradients, network, x, grad_output, terms=terms)


def _clear_of_kinks(network, x, grad_output):
    """The rows whose gradient does not jump nearby. At a jump, rounding may take either side."""

    def jumps(network, x, grad_output):
        nudge = 1e-4 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
        below, at, above = (
            gradients(network, x + side * nudge, grad_output)[1] for side in (-1, 0, 1)
        )
        return (below + above - 2 * at).abs().flatten(1).amax(1) > 1e-7 * largest(at)

    clear = ~on_the_reference(jumps, (network, x, grad_output))[0]
    assert 2 * clear.sum() >= len(clear), "most inputs lie at a kink, and would check nothing"
    return clear.to(x.device)

import copy

import pytest
import torch
from hypothesis import strategies as st
from torch import nn

import tsengine as te
from tests.parity import assert_parity, for_all, largest
from tests.strategies import batches, seeds, values, widths

CELLS = ["tanh", "relu", "gru", "lstm"]


def module_of(cell, *sizes, **options):
    if cell in ("tanh", "relu"):
        return nn.RNN(*sizes, nonlinearity=cell, batch_first=True, **options)
    return (nn.GRU if cell == "gru" else nn.LSTM)(*sizes, batch_first=True, **options)


def results(run, module, x, state):
    """The output, the final state, and all the gradients."""
    x, *state = (t.detach().to(module.weight_hh_l0.dtype).requires_grad_() for t in (x, *state))
    y, final = run(x, tuple(state) if len(state) == 2 else state[0] if state else None)
    outputs = [y, *(final if isinstance(final, tuple) else [final])]
    pulls = [values(i, *output.shape).to(y.dtype) for i, output in enumerate(outputs)]
    return outputs, torch.autograd.grad(outputs, [x, *state, *module.parameters()], pulls)


@for_all(st.sampled_from(CELLS), widths, widths, batches, seeds, st.data(), examples=100, triton=5)
def test_forward_and_backward_against_torch(kernels, cell, inputs, units, batch, seed, data):
    depth, batch = kernels.size(data.draw(st.integers(1, 3)), 2), kernels.size(batch, 9)
    torch.manual_seed(seed)
    single = module_of(cell, inputs, units, depth, bias=data.draw(st.booleans()))
    double = copy.deepcopy(single).double()
    steps = kernels.size(data.draw(st.integers(1, 20)), 3)
    scale = data.draw(st.sampled_from([1, 50]))
    x = values(seed, steps, batch, inputs, scale=scale).transpose(0, 1)
    parts = data.draw(st.sampled_from([0, 2 if cell == "lstm" else 1]))
    state = [values(seed + part, depth, batch, units) for part in range(parts)]

    def through_op(module):
        return lambda x, state: te.ops.recurrence(x, module.all_weights, cell, state)

    outputs, gradients = results(double, double, x, state)
    by_torch = results(single, single, x, state)[0]
    terms = largest(x.abs() @ double.weight_ih_l0.abs().T) + largest(outputs[0]) + 1
    for context in (te.backend("reference"), *kernels.each()):
        with context:
            got = results(through_op(double), double, x, state)
            for result, exact in zip([*got[0], *got[1]], [*outputs, *gradients], strict=True):
                assert_parity(result, exact, terms + largest(exact))
            got = results(through_op(single), single, x, state)[0]
            for result, exact, theirs in zip(got, outputs, by_torch, strict=True):
                assert_parity(result, exact, terms, theirs)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("model_index", [None, [2, 0, 0]])
def test_a_model_for_each_sequence(any_backend, cell, model_index):
    modules = [module_of(cell, 2, 5, any_backend.size(2, 1)) for _ in range(3)]
    weights = [
        [torch.stack(tensors) for tensors in zip(*layer, strict=True)]
        for layer in zip(*(module.all_weights for module in modules), strict=True)
    ]
    x = torch.randn(3, any_backend.size(6, 2), 2)
    y, _ = te.ops.recurrence(x, weights, cell, model_index=model_index)
    expected = torch.stack([modules[m](x[i])[0] for i, m in enumerate(model_index or range(3))])
    torch.testing.assert_close(y, expected)
    leaves = modules[0].all_weights[0]
    torch.testing.assert_close(
        torch.autograd.grad(y.sum(), leaves), torch.autograd.grad(expected.sum(), leaves)
    )


@pytest.mark.parametrize("batch", [1, 10])
def test_a_sequence_may_be_longer_than_any_window(batch):
    module, x = module_of("lstm", 1, 4), torch.randn(batch, 20_000, 1)
    torch.testing.assert_close(te.ops.recurrence(x, module.all_weights, "lstm"), module(x))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"cell": "rnn"}, ValueError, "cell must be one of"),
        ({"cell": "lstm"}, ValueError, r"weights\[0\]\[0\] must have shape \[16, 2\]"),
        ({"x": torch.zeros(3, 5, 7)}, ValueError, r"must have shape \[12, 7\]"),
        ({"x": torch.zeros(3, 0, 2)}, ValueError, "steps in x must be at least 1"),
        ({"x": torch.zeros(3, 5, 2).double()}, TypeError, "dtype"),
        ({"state": torch.zeros(1, 2, 4)}, ValueError, r"state must have shape \[1, 3, 4\]"),
        ({"state": (torch.zeros(1, 3, 4),) * 2}, ValueError, "is 1 tensor"),
        ({"weights": []}, ValueError, "2 to 4 tensors"),
        ({"model_index": [0, -1, 0]}, IndexError, "holds -1"),
    ],
)
def test_refusals(change, error, message):
    arguments = {"x": torch.zeros(3, 5, 2), "weights": nn.GRU(2, 4).all_weights, "cell": "gru"}
    with pytest.raises(error, match=message):
        te.ops.recurrence(**arguments | change)

import pytest
import torch
from hypothesis import strategies as st
from torch.nn import functional

import tsengine as te
from tests.parity import assert_parity, for_all, largest
from tests.strategies import seeds, values, widths


def by_torch(x, weight, bias, padding, pool, model_index=None):
    if weight.dim() == 3:
        return functional.avg_pool1d(functional.conv1d(x, weight, bias, 1, padding).relu(), pool)
    models = range(len(x)) if model_index is None else model_index
    return torch.stack(
        [
            by_torch(signal, weight[m], None if bias is None else bias[m], padding, pool)
            for signal, m in zip(x, models, strict=True)
        ]
    )


@st.composite
def cases(draw, kernels):
    batch = kernels.size(draw(st.sampled_from([1, 2, 9, 30])), 2)
    channels, filters = draw(widths), draw(widths)
    kernel, padding, pool = (
        draw(st.integers(1, 5)),
        draw(st.integers(0, 6)),
        draw(st.integers(1, 4)),
    )
    length = kernels.size(draw(st.sampled_from([1, 2, 6, 23, 100, 700])), 23)
    length = max(length, pool + kernel - 1 - 2 * padding)
    models = draw(st.sampled_from([(), (), (batch,), (3,)]))
    index = torch.arange(batch) * 2 % 3 if models == (3,) else None
    seed = draw(seeds)
    x = values(seed, batch, channels, length)
    if draw(st.booleans()):
        x = x.mT.contiguous().mT
    weight = values(seed + 1, *models, filters, channels, kernel)
    bias = values(seed + 2, *models, filters) if draw(st.booleans()) else None
    return (x, weight, bias), (padding, pool), index


def with_gradients(function, tensors, *options, **keywords):
    leaves = [None if t is None else t.detach().requires_grad_() for t in tensors]
    y = function(*leaves, *options, **keywords)
    y.backward(values(3, *y.shape))
    return y, *(leaf.grad for leaf in leaves if leaf is not None)


@for_all(st.data(), examples=120, triton=6)
def test_forward_and_backward_against_torch(kernels, data):
    tensors, options, index = data.draw(cases(kernels))
    exact = with_gradients(by_torch, tensors, *options, index)
    terms = largest(by_torch(*(None if t is None else t.abs() for t in tensors), *options, index))
    single = [None if t is None else t.float() for t in tensors]
    for context in (te.backend("reference"), *kernels.each()):
        with context:
            got = with_gradients(te.ops.conv_relu_pool, tensors, *options, model_index=index)
            for result, expected in zip(got, exact, strict=True):
                assert_parity(result, expected, terms + largest(expected))
            y = te.ops.conv_relu_pool(*single, *options, model_index=index)
            assert_parity(y, exact[0], terms)


def test_a_series_may_be_unbatched_and_longer_than_any_window():
    x, weight = torch.randn(2, 100_000), torch.randn(3, 2, 3)
    expected = by_torch(x, weight, None, 1, 3)
    torch.testing.assert_close(te.ops.conv_relu_pool(x, weight, padding=1, pool=3), expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.zeros(2, 4, 9)}, ValueError, r"weight must have shape \[filters, 4, kernel\]"),
        ({"x": torch.zeros(9)}, ValueError, "x must have shape"),
        ({"x": torch.zeros(2, 3, 2)}, ValueError, "length of x must be at least 3"),
        ({"x": torch.zeros(2, 3, 9).double()}, TypeError, "float64 but weight has"),
        ({"x": torch.zeros(2, 3, 9).long()}, TypeError, "int64"),
        ({"bias": torch.zeros(4)}, ValueError, r"bias must have shape \[5\]"),
        ({"padding": -1}, ValueError, "padding must be at least 0"),
        ({"pool": 0}, ValueError, "pool must be at least 1"),
        ({"model_index": [0, 1]}, IndexError, "holds 1, out of range for 1 models"),
        ({"weight": torch.zeros(3, 5, 3, 3)}, ValueError, "3 models for 2 series"),
    ],
)
def test_refusals(change, error, message):
    arguments = {"x": torch.zeros(2, 3, 9), "weight": torch.zeros(5, 3, 3)}
    with pytest.raises(error, match=message):
        te.ops.conv_relu_pool(**arguments | change)

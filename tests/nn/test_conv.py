import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import tsengine as te
from tests.nn.witness import assert_same


def pair(*sizes, pool, **options):
    ours = te.nn.ConvReLUPool(*sizes, pool=pool, **options)
    conv = nn.Conv1d(*sizes, **options)
    conv.load_state_dict(ours.state_dict())
    return ours, nn.Sequential(conv, nn.ReLU(), nn.AvgPool1d(pool))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 4)),
    padding=st.integers(0, 3),
    pool=st.integers(1, 4),
    bias=st.booleans(),
    batch=st.sampled_from([(), (0,), (1,), (35,)]),
    length=st.sampled_from([1, 2, 6, 50]),
)
def test_results_gradients_and_errors_are_torchs(forced, sizes, padding, pool, bias, batch, length):
    ours, theirs = pair(*sizes, padding=padding, pool=pool, bias=bias, dtype=torch.float64)
    x = torch.randn(*batch, sizes[0], length, dtype=torch.float64, requires_grad=True)
    if length + 2 * padding - sizes[2] + 1 >= pool:
        assert assert_same(ours, theirs, x) == ["conv"]
    else:
        with pytest.raises(RuntimeError, match=r"too small|can't be greater"):
            ours(x)


def test_the_rule_chooses_between_the_kernel_and_torch():
    ours, theirs = pair(1, 4, 3, padding=1, pool=3)
    assert assert_same(ours, theirs, torch.randn(32, 1, 6)) == ["conv"]
    assert assert_same(ours, theirs, torch.randn(1, 1, 6)) == []
    assert "fused from a batch of" in te.explain(ours)


def test_torch_keeps_the_calls_on_which_it_is_faster():
    in_float64, into_few = pair(1, 4, 3, pool=2, dtype=torch.float64), pair(48, 4, 3, pool=2)
    assert assert_same(*in_float64, torch.randn(4, 1, 6).double()) == []
    assert assert_same(*in_float64, torch.randn(256, 1, 6).double()) == ["conv"]
    assert assert_same(*into_few, torch.randn(32, 48, 6)) == []


def test_half_precision_goes_through_torch(forced):
    ours, theirs = pair(1, 4, 3, pool=2, dtype=torch.bfloat16)
    assert assert_same(ours, theirs, torch.randn(2, 1, 6).bfloat16()) == []


def test_compiled_in_one_graph():
    ours, theirs = pair(1, 4, 3, padding=1, pool=3)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert assert_same(compiled, theirs, torch.randn(32, 1, 6)) == ["conv"]


def test_a_second_derivative_is_torchs(forced):
    x = torch.randn(3, 1, 20, dtype=torch.float64, requires_grad=True)

    def penalty_gradients(module):
        (slope,) = torch.autograd.grad(module(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *module.parameters()])

    both = pair(1, 4, 3, padding=1, pool=3, dtype=torch.float64)
    torch.testing.assert_close(*map(penalty_gradients, both))

"""`rollout(out=)`, and calls that are checked and planned only once."""

import weakref

import numpy as np
import pytest
import torch

import tsengine as te
from tests.parity import assert_same_bits
from tests.strategies import draws, random_rollout
from tsengine import layers

NETWORK = te.Network(4, [layers.GRU(3), layers.Last(), layers.Dense(1)])


def test_out_gets_the_result_of_any_rollout(backend):
    for rng in draws("out", 8):
        network, history, steps, options = random_rollout(rng, most=3, longest=4)
        expected = te.rollout(network, history, steps, **options)
        out = torch.empty_like(expected)
        assert te.rollout(network, history, steps, out=out, **options) is out
        assert_same_bits(out, expected)


OUTS = {
    "tensor": lambda *size: torch.empty(size),
    "strided": lambda *size: torch.empty(*size, 2)[..., 0],
    "float64": lambda *size: torch.empty(size, dtype=torch.float64),
    "negated view": lambda *size: torch._neg_view(torch.empty(size)),
    "array": lambda *size: np.empty(size, np.float32),
    "reversed array": lambda *size: np.empty(size, np.float32)[::-1],
    "field": lambda *size: np.empty(size[:-1], [("y", "f4", size[-1:]), ("flag", "?")])["y"],
}


@pytest.mark.parametrize("kind", OUTS)
@pytest.mark.parametrize("series", [(), (1,), (3,)])
def test_out_may_be_any_writable_tensor_or_array(kind, series):
    history, out = torch.randn(*series, 6), OUTS[kind](*series, 5)
    expected = te.rollout(NETWORK, history, 5).tolist()
    for given in (history, history.numpy()):
        out[...] = 0
        assert te.rollout(NETWORK, given, 5, out=out) is out
        assert out.tolist() == expected
        assert not getattr(out, "requires_grad", False)


def test_the_kernels_write_straight_into_out(monkeypatch):
    history, out = torch.randn(3, 6), torch.empty(3, 5)
    monkeypatch.setattr(te.engine.rollouts, "copy_into", None)
    assert te.rollout(NETWORK, history, 5, out=out) is out
    assert te.rollout(NETWORK, history, 5, bounds=(0, 1), out=out) is out


@pytest.mark.parametrize("wrap", [torch.Tensor.numpy, torch.Tensor.detach])
def test_out_may_overlap_the_history(wrap):
    memory = torch.randn(2001, 4)
    expected = te.rollout(NETWORK, memory[:-1], 4)
    te.rollout(NETWORK, wrap(memory[:-1]), 4, out=wrap(memory[1:]))
    assert_same_bits(memory[1:], expected)


def test_autograd_notices_that_out_was_overwritten():
    out, factor = torch.ones(3, 5), torch.ones((), requires_grad=True)
    loss = (out * factor).sum()
    te.rollout(NETWORK, torch.randn(3, 6), 5, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (torch.zeros(3, 4), te.InputError, r"shape \[3, 5\], got \[3, 4\]"),
        (torch.zeros(15), te.InputError, "shape"),
        (torch.zeros(3, 5, dtype=torch.float16), TypeError, "float16, but this result needs"),
        (np.zeros((3, 5), int), TypeError, "int64"),
        (np.broadcast_to(np.float32(0), (3, 5)), te.InputError, "read-only"),
        ([0], TypeError, "a tensor or a NumPy array, got list"),
    ],
)
def test_an_unfit_out_is_refused_and_unchanged(out, error, message):
    with pytest.raises(error, match=message):
        te.rollout(NETWORK, torch.randn(3, 6), 5, out=out)
    assert not np.any(np.asarray(out))


def test_a_result_that_needs_float64_is_not_rounded_into_out():
    history = 1e9 + torch.arange(20.0, dtype=torch.float64)
    with pytest.raises(TypeError, match="needs float64"):
        te.rollout(NETWORK, history, 5, out=torch.empty(5))
    out = te.rollout(NETWORK, history, 5, out=torch.empty(5, dtype=torch.float64))
    assert_same_bits(out, te.rollout(NETWORK, history, 5))


@torch.no_grad()
def test_a_repeated_call_reads_its_own_values_and_strides(backend):
    network = NETWORK.repeat(1)
    for history in (torch.randn(3, 6), torch.randn(6, 3).T, torch.randn(6).expand(3, 6)):
        network.weights.normal_()
        unprepared = te.rollout(network, history, 5, origins=[6])[:, 0]
        assert_same_bits(te.rollout(network, history, 5), unprepared)


@torch.no_grad()
def test_a_call_keeps_no_tensor_alive(backend):
    network, history = NETWORK.repeat(1), torch.randn(7, 11)
    te.rollout(network, history, 3)
    references = weakref.ref(history), weakref.ref(network.weights)
    del network, history
    assert [reference() for reference in references] == [None, None]

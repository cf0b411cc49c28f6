"""Saved activations give the bits that running forward again gives, and autograd owns them."""

import gc
import weakref
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

import tsengine as te
from tests.graphs import sketch
from tests.graphs.forecasters import random_network
from tests.parity import assert_same_bits, threads
from tests.strategies import BATCHES, DTYPES, draws, random_fleet, random_input, some_passes
from tsengine import layers
from tsengine.backends.cpu import CpuBackend
from tsengine.models import NBEATS, TCN

OPS = torch.ops.tsengine
NETWORK = te.Network(9, [layers.LSTM(40), layers.Dense(30, "softplus"), layers.Last()])

pytestmark = pytest.mark.usefixtures("poisoned")


@contextmanager
def saved_tensors():
    tensors = []
    with saved_tensors_hooks(lambda tensor: tensors.append(tensor) or tensor.detach(), lambda t: t):
        yield tensors


def test_random_graphs(monkeypatch):
    monkeypatch.setattr(sketch, "WIDTHS", [3, 24, 33, 50, 64])
    saving = 0
    for rng in draws("saved activations", 80):
        network, dtype, batch = random_network(rng), rng.choice(DTYPES), rng.choice(BATCHES[:-2])
        fleet, index = random_fleet(rng, network, batch)
        x = random_input(rng, network, batch).to(dtype).requires_grad_(rng.random() < 0.5)
        weights = fleet.weights.to(dtype).requires_grad_()
        passes = rng.choice([None, some_passes(rng)])
        with te.backend("cpu", isa=rng.choice(te.instruction_sets()), passes=passes):
            with saved_tensors() as saved, threads(rng.choice([1, 3])):
                y = OPS.forward(x, weights, fleet.spec, index)
            dy = torch.randn_like(y)
            with torch.no_grad():
                torch.testing.assert_close(
                    y, OPS.forward(x, weights, fleet.spec, index), rtol=0, atol=0, equal_nan=True
                )
                expected = OPS.backward(dy, x, weights, fleet.spec, index)
        saving += len(saved) > 2 + (index is not None)
        leaves = [x, weights][not x.requires_grad :]
        for _ in range(2):  # outside the block, and again from the same activations
            got = torch.autograd.grad(y, leaves, dy, retain_graph=True)
            for result, wanted in zip(got, expected[-len(got) :], strict=True):
                assert_same_bits(result, wanted)
    assert saving >= 20


@pytest.mark.parametrize("module", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize(("batch", "steps"), [(1, 200), (5, 3), (70, 29)])
@pytest.mark.parametrize("state", [False, True])
def test_a_recurrence_of_many_chunks(isa, module, batch, steps, state, monkeypatch):
    theirs = module(3, 50, 2, dtype=torch.float64)
    ours = getattr(te.nn, module.__name__)(3, 50, 2, dtype=torch.float64)
    ours.load_state_dict(theirs.state_dict())
    x, h, dy = (
        torch.randn(size, dtype=torch.float64, requires_grad=True)
        for size in [(steps, batch, 3), (2, batch, 50), (steps, batch, 50)]
    )

    def gradients(run):
        y, _ = run(x, ((h, h) if module is nn.LSTM else h) if state else None)
        return torch.autograd.grad(y, [x, *run.parameters(), *[h] * state], dy)

    saved = gradients(ours)
    torch.testing.assert_close(saved, gradients(theirs), rtol=1e-10, atol=1e-11)
    monkeypatch.setattr(CpuBackend, "empty_activations", lambda *_: None)
    torch.testing.assert_close(saved, gradients(ours), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("build", "shape"),
    [(NBEATS, (48,)), (TCN, (96, 1))]
    + [(partial(cell, 1, 64, 2, batch_first=True), (48, 1)) for cell in (nn.RNN, nn.GRU, nn.LSTM)],
)
def test_about_what_torch_saves_or_less(build, shape):
    def saved_bytes(run, batch):
        with saved_tensors() as saved:
            run(torch.randn(batch, *shape))
        return sum({t.data_ptr(): t.untyped_storage().nbytes() for t in saved}.values())

    module = build()
    if isinstance(module, nn.RNNBase):
        ours = getattr(te.nn, type(module).__name__)(1, 64, 2, batch_first=True)
    else:
        ours = te.from_torch(module, torch.randn(2, *shape))
    with te.backend("cpu"):
        used, by_torch = (saved_bytes(run, 64) - saved_bytes(run, 32) for run in (ours, module))
    assert used <= 1.01 * by_torch  # a product's output is saved, where torch saves its input


def test_a_large_batch_of_a_narrow_layer_saves_nothing():
    with saved_tensors() as saved:
        te.ops.recurrence(torch.randn(512, 100, 1), nn.LSTM(1, 32).all_weights, "lstm")
    assert len(saved) == 2


def test_backward_frees_the_activations_though_the_loss_lives_on():
    seen = []
    with saved_tensors_hooks(lambda t: seen.append(weakref.ref(t)) or t, lambda t: t):
        loss = NETWORK(torch.randn(20, 9)).sum()
    assert seen[-1]().dim() == 1
    torch.autograd.grad(loss, NETWORK.weights)
    gc.collect()
    assert seen[-1]() is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    x = torch.randn(20, 9, requires_grad=True)
    network = NETWORK[:].requires_grad_(False)
    checkpoint(network, x, use_reentrant=reentrant).sum().backward()
    assert_same_bits(x.grad, torch.autograd.grad(network(x).sum(), x)[0])


def test_activations_that_no_longer_fit_are_refused():
    with saved_tensors_hooks(lambda t: t[1:] if t.dim() == 1 else t, lambda t: t):
        y = NETWORK(torch.randn(20, 9))
    with pytest.raises(ValueError, match="saved activations do not fit"):
        torch.autograd.grad(y.sum(), NETWORK.weights)

"""A rollout of an accelerated module runs the module as it is now."""

from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import tsengine as te
from tests.nn.compiler.programs import Reverse
from tests.nn.test_methods import Forecaster, accelerated
from tsengine.nn import live_import

SETTINGS = {"limit": 100.0}


@pytest.fixture
def x():
    return torch.randn(5, 6, 1)


def in_a_loop(module, x, steps):
    for _ in range(steps):
        x = torch.cat([x, module(x[:, -6:])[:, None]], 1)
    return x[:, -steps:]


@pytest.mark.parametrize("prepare", [lambda head: head, parametrizations.weight_norm])
def test_the_module_gets_the_gradients(x, prepare):
    fast, module = accelerated(x, head=prepare(nn.Linear(4, 1)))
    module.rnn.bias_ih_l0.requires_grad_(False)
    weights = [p for p in module.parameters() if p.requires_grad]
    for _ in range(2):
        losses = te.rollout(fast, x, 3).square().sum(), in_a_loop(module, x, 3).square().sum()
        torch.testing.assert_close(*(torch.autograd.grad(loss, weights) for loss in losses))
        with torch.no_grad():
            weights[-1] += 0.1


def test_a_second_derivative(x):
    (fast, module), found = accelerated(x), []
    for y in te.rollout(fast, x.requires_grad_(), 3), in_a_loop(module, x, 3):
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), [x, *module.parameters()]))
    torch.testing.assert_close(*found)


def test_a_gradient_that_a_network_cannot_give_is_refused(x):
    reversing, _ = accelerated(x, lambda self, h: self.head(Reverse.apply(h)))
    pruned, _ = accelerated(x, head=prune.l1_unstructured(nn.Linear(4, 1), "weight", 2))
    for fast, cause in ((reversing, "backward pass of its own"), (pruned, "head.weight_orig")):
        forecast = te.rollout(fast, x, 1)
        with pytest.raises(NotImplementedError, match=cause):
            forecast.sum().backward()


@torch.no_grad()
def test_it_is_imported_again_only_when_its_ops_change(x, monkeypatch):
    def finish(self, h):
        return self.head(self.norm(h)).clamp(max=SETTINGS["limit"]) * self.loose

    fast, module = accelerated(x, finish, norm=nn.BatchNorm1d(4), loose=torch.ones(1))
    changes = [
        (lambda: None, 1),
        (lambda: module.train()(x), 0),
        (module.head.weight.normal_, 0),
        (lambda: monkeypatch.setitem(SETTINGS, "limit", 0.0), 1),
        (lambda: module.loose.data.fill_(3), 1),
        (lambda: module.head.requires_grad_(False), 1),
    ]
    for change, imports in changes:
        change()
        with mock.patch.object(live_import, "from_torch", wraps=te.from_torch) as spy:
            torch.testing.assert_close(te.rollout(fast, x, 2), in_a_loop(module.eval(), x, 2))
        assert spy.call_count == imports
    assert fast.to_network().architecture.graph.fixed_count > 5


def test_roles_reach_a_rollout():
    module, x = Forecaster(rnn=nn.GRU(2, 4, batch_first=True)), torch.randn(5, 6, 2)
    roles, future = ["target", "future"], torch.randn(5, 3, 1)
    got, expected = (
        te.rollout(read(module, x, roles=roles), x, 3, future=future)
        for read in (te.accelerate, te.from_torch)
    )
    torch.testing.assert_close(got, expected)


def test_a_rollout_runs_none_of_the_users_hooks(x):
    (fast, module), calls = accelerated(x), []
    hook = module.head.register_forward_hook(lambda *_: calls.append(1))
    with hook, pytest.raises(te.UnsupportedModel, match=r"forward hook on self\.head"):
        te.rollout(fast, x, 3)
    assert calls == []


def test_a_closure_over_the_module_is_read_from_the_copy(x):
    module = Forecaster(norm=nn.BatchNorm1d(4))
    module.finish = lambda _, h: module.head(module.norm(h + 1 if module.training else h))
    forecast = te.rollout(te.accelerate(module, x), x, 1)
    assert module.norm.num_batches_tracked == 0
    torch.testing.assert_close(forecast[:, 0], module.eval()(x))


@pytest.mark.parametrize("method", ["train", "eval"])
def test_a_flag_that_follows_the_mode_is_set_on_the_copy(x, method):
    def override(self, *mode):
        self.noisy = bool(mode and mode[0])
        return getattr(nn.Module, method)(self, *mode)

    methods = {
        "train": lambda self, mode: override(self, mode),
        "eval": lambda self: override(self),
    }
    kind = type("Flagged", (Forecaster,), {method: methods[method]})
    module = kind(lambda self, h: self.head(h) + self.noisy, noisy=True)
    forecast = te.rollout(te.accelerate(module, x), x, 1)
    assert module.noisy
    torch.testing.assert_close(forecast[:, 0], module.eval()(x))

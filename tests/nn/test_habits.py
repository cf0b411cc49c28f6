"""What a `forward` does besides its arithmetic, and what is done to a module around it."""

import collections
import copy
import logging
import types

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune

import tsengine as te
from tests.nn.test_accelerated import saved_and_loaded
from tests.nn.test_paths import PARTS, WHOLE, Forecaster, accelerated
from tests.nn.witness import assert_same


@pytest.fixture
def x(forced):
    return torch.randn(5, 6, 1)


def test_an_overridden_call_runs_once(x):
    class Residual(Forecaster):
        def __call__(self, x):
            return super().__call__(x) + x[:, -1]

    module = Residual()
    fast = te.accelerate(module, x)
    assert assert_same(fast, module, x) == WHOLE
    torch.testing.assert_close(fast.to_network()(x), module(x))


def test_another_instance_is_a_plain_module(x):
    module, rows = nn.Sequential(nn.Linear(6, 3), nn.Linear(3, 1)), x[..., 0]
    front = te.accelerate(module, rows)[:-1]
    assert type(front) is nn.Sequential
    assert assert_same(te.accelerate(front, rows), module[:-1], rows) == WHOLE
    assert type(type(accelerated(x)[0])()) is Forecaster


BRANCHES = {
    "a batch of one": lambda self, h: self.head(h + 1 if len(h) > 1 else h),
    "a large batch": lambda self, h: self.head(h.relu() if len(h) > 100 else h),
    "a constant": lambda self, h: self.head(h) * (3 if h.shape[0] > 100 else 2),
    "gradients": lambda self, h: self.head(h if torch.is_grad_enabled() else h.clamp(min=-2)),
    "the data": lambda self, h: self.head(h if h.sum() > 0 else -h),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_is_refused_quietly(x, name, capfd):
    fast, module = accelerated(x, BRANCHES[name])
    assert assert_same(fast, module, x[:1]) == PARTS
    with pytest.raises(te.UnsupportedModel, match=r"batch size|branches"):
        te.from_torch(module, x)
    assert capfd.readouterr() == ("", "")


def test_a_closure_over_self_is_read_from_the_copy(x):
    module = Forecaster(norm=nn.BatchNorm1d(4))
    module.finish = lambda _, h: module.head(module.norm(h + 1 if module.training else h))
    fast = te.accelerate(module, x)
    assert module.norm.num_batches_tracked == 0
    with torch.no_grad():
        assert assert_same(fast.eval(), module, x) == WHOLE
        assert assert_same(fast.train(), module, x) == PARTS


def test_what_forward_appends_is_kept(x):
    def remember(self, h):
        self.recent.append(h.detach())
        return self.head(h)

    fast, module = accelerated(x, remember, recent=collections.deque(maxlen=3))
    fast(x)
    assert len(module.recent) == 1


@pytest.mark.parametrize("where", ["class", "settings", "class of settings"])
def test_a_flag_is_watched_wherever_it_is(x, where):
    class Flagged(Forecaster):
        negate = False

    class Settings:
        negate = False

    def finish(self, h):
        return self.head(-h if self.negate or self.settings.model.negate else h)

    settings = types.SimpleNamespace(model=Settings())
    module = Flagged(finish, settings=settings)
    fast = te.accelerate(module, x)
    assert assert_same(fast, module, x) == WHOLE
    owners = {"class": Flagged, "settings": settings.model, "class of settings": Settings}
    owners[where].negate = True
    assert assert_same(fast, module, x) == PARTS


def test_only_what_forward_uses_matters(x):
    log = logging.getLogger("forecaster")
    fast, module = accelerated(x, log=log, epoch=0, _paths=["a.csv"])
    module.epoch += 1
    assert assert_same(fast, module, x) == WHOLE
    logs = accelerated(x, lambda self, h: self.log.debug("called") or self.head(h), log=log)
    assert assert_same(*logs, x) == PARTS


@torch.no_grad()
def test_weights_that_move_in_memory_are_followed(x):
    fast, module = accelerated(x)
    module.head.weight.data = torch.randn(1, 4)
    assert assert_same(fast, module, x) == WHOLE


@pytest.mark.parametrize("wrap", [torch.no_grad(), torch.compile(backend="eager")])
def test_forward_may_be_wrapped(x, wrap):
    fast, module = accelerated(x)
    expected = module(x)
    fast.forward = wrap(fast.forward)
    torch.testing.assert_close(fast(x), expected)
    torch.testing.assert_close(te.accelerate(fast, x)(x), expected)


class Trainer:
    def __init__(self, model):
        self.model = model

    def hook(self, *_):
        pass


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_keeps_a_reference_back(x, duplicate):
    fast = te.accelerate(te.models.SalesRNN(), x)
    fast.trainer = Trainer(fast)
    fast.register_forward_hook(fast.trainer.hook)
    twin = duplicate(fast)
    assert twin.trainer.model is twin
    assert assert_same(twin, fast, x) == WHOLE


def test_a_registry_of_subclasses_is_left_alone(x):
    registry = []

    class Base(Forecaster):
        def __init_subclass__(cls):
            registry.append(cls)

    module = Base()
    fast = te.accelerate(module, x)
    assert assert_same(fast, module, x) + assert_same(fast, module, x[:, :4]) == WHOLE + PARTS
    assert registry == []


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
    prune.l1_unstructured(module.head, "weight", 2)
    torch.testing.assert_close(te.rollout(fast, x, 1).flatten(), module(x).flatten())


def test_an_example_of_several_arguments(x):
    module, arguments = Forecaster(), (x, torch.randn(1, 5, 4))
    fast = te.accelerate(module, arguments)
    assert assert_same(fast, module, *arguments) == PARTS
    assert "not one tensor" in te.explain(fast)


def test_explain_knows_which_module_was_compiled(x):
    fast, module = accelerated(x)
    fast.compile(backend="eager")
    assert "in one op" in te.explain(fast)
    module.compile(backend="eager")
    assert "without the kernels" in te.explain(fast)


@torch.no_grad()
def test_a_traced_call_shows_the_op(x):
    graph = make_fx(accelerated(x)[0])(x)
    assert "tsengine.forward" in graph.code


def test_a_closure_inside_a_setting_does_not_reach_the_original():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
            self.settings = types.SimpleNamespace(finish=lambda h: self.norm(h))

        def forward(self, x):
            return self.settings.finish(self.hidden(x))

    module = Model()
    te.accelerate(module, torch.randn(32, 4))
    assert module.norm.num_batches_tracked == 0

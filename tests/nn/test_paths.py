"""Modules that one op cannot always stand for still give their own results."""

import copy
import types

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import tsengine as te
from tests.nn.witness import assert_same, kernels

WHOLE, PARTS = ["whole"], ["recurrence"]


class Forecaster(nn.Module):
    """A GRU and a head, with `finish(self, last_state)` in place of the end of `forward`."""

    def __init__(self, finish=lambda self, h: self.head(h), **members):
        super().__init__()
        self.rnn, self.head = nn.GRU(1, 4, batch_first=True), nn.Linear(4, 1)
        self.finish = finish
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x, hx=None):
        return self.finish(self, self.rnn(x, hx)[0][:, -1])


@pytest.fixture
def x(forced):
    return torch.randn(5, 6, 1, requires_grad=True)


def accelerated(x, *args, **members):
    module = Forecaster(*args, **members)
    return te.accelerate(module, x), module


def test_other_shapes_and_arguments(x):
    both = accelerated(x)
    assert assert_same(*both, x[:1]) == WHOLE
    assert assert_same(*both, x[:0]) == PARTS
    assert assert_same(*both, x[:, :4]) == PARTS
    assert assert_same(*both, x, torch.randn(1, 5, 4)) == PARTS
    assert assert_same(*both, x=x) == PARTS
    with pytest.raises(RuntimeError, match="input_size"):
        both[0](torch.randn(5, 6, 2))


def test_a_bare_squeeze(x):
    both = accelerated(x, lambda self, h: self.head(h).squeeze())
    assert assert_same(*both, x) == WHOLE
    assert assert_same(*both, x[:1]) == PARTS


def test_time_major(forced):
    class TimeMajor(Forecaster):
        def forward(self, x):
            return self.head(self.rnn(x)[0])

    module, x = TimeMajor(rnn=nn.GRU(1, 4), head=nn.Linear(4, 2)), torch.randn(6, 5, 1)
    fast = te.accelerate(module, x, layout="TBC")
    assert assert_same(fast, module, x[:, :2]) == WHOLE
    assert fast(x).is_contiguous()
    assert assert_same(te.accelerate(module, x), module, x) == PARTS


IN_TRAINING = {
    "dropout": lambda self, h: self.head(self.dropout(h)),
    "branch": lambda self, h: self.head(h + 1 if self.training else h),
    "a child's mode": lambda self, h: self.head(h.detach() if self.rnn.training else h),
    "hidden branch": lambda self, h: self.head(h.detach() if self.training else h),
}


@pytest.mark.parametrize("name", IN_TRAINING)
def test_training_mode_keeps_its_meaning(x, name):
    fast, module = accelerated(x, IN_TRAINING[name], dropout=nn.Dropout(0.5))
    assert assert_same(fast, module, x) == PARTS
    assert assert_same(fast.eval(), module, x) == WHOLE
    module.dropout.train()
    assert assert_same(fast, module, x) == PARTS


def test_batch_norm(x):
    fast, module = accelerated(x, lambda self, h: self.head(self.norm(h)), norm=nn.BatchNorm1d(4))
    plain = copy.deepcopy(module).eval()
    assert assert_same(fast.eval(), plain, x) == PARTS  # it watches its tensors by value
    with torch.no_grad():
        assert assert_same(fast, plain, x) == WHOLE
        assert assert_same(fast.train(), plain.train(), x) == PARTS
        assert assert_same(fast.eval(), plain.eval(), x) == PARTS
        assert "self.norm.running_mean has changed" in te.explain(fast)
        assert assert_same(te.accelerate(fast, x), plain, x) == WHOLE


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        return h.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def halve_gradient(self, h):
    if h.requires_grad:
        h.register_hook(lambda gradient: gradient / 2)
    return self.head(h)


GRADIENTS = {
    "detach": lambda self, h: self.head(h.detach()),
    "detached weight": lambda self, h: nn.functional.linear(h, self.head.weight.detach()),
    "data": lambda self, h: nn.functional.linear(h, self.head.weight.data),
    "detached data": lambda self, h: self.head(h.data),
    "no_grad": torch.no_grad()(lambda self, h: self.head(h)),
    "function": lambda self, h: self.head(Reverse.apply(h)),
    "tensor hook": halve_gradient,
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_stay_the_modules_own(x, name):
    assert_same(*accelerated(x, GRADIENTS[name]), x)


def scaled(self, h):
    return self.head(h) * self.gain * self.settings.gain * self.gains[0] * self.loose


CHANGES = {
    "attribute": lambda m: setattr(m, "gain", 3.0),
    "settings": lambda m: setattr(m.settings, "gain", 3.0),
    "list": lambda m: m.gains.insert(0, 3.0),
    "tensor": lambda m: m.loose.data.fill_(3),
    "weight": lambda m: m.head.weight.data.mul_(2),
    "parameter": lambda m: setattr(m.head, "weight", nn.Parameter(torch.ones(1, 4))),
    "child": lambda m: setattr(m, "head", nn.Linear(4, 2)),
    "forward": lambda m: setattr(m.head, "forward", torch.sin),
    "weight norm": lambda m: parametrizations.weight_norm(m.head),
    "pruning": lambda m: prune.l1_unstructured(m.head, "weight", 2),
}


@pytest.mark.parametrize("name", CHANGES)
@torch.no_grad()
def test_a_change_is_noticed(x, name):
    settings = types.SimpleNamespace(gain=2.0)
    both = accelerated(x, scaled, gain=2.0, settings=settings, gains=[2.0], loose=torch.ones(1))
    assert assert_same(*both, x) == WHOLE
    CHANGES[name](both[1])
    assert assert_same(*both, x) == PARTS


def test_frozen_weights(x):
    fast, module = accelerated(x)
    module.rnn.requires_grad_(False)
    assert assert_same(fast, module, x) == WHOLE


def test_weights_that_were_frozen(x):
    module = Forecaster()
    module.head.requires_grad_(False)
    fast = te.accelerate(module, x)
    assert assert_same(fast, module, x) == WHOLE
    assert fast.to_network().architecture.graph.fixed_count == 5
    torch.testing.assert_close(fast.to_network()(x), module(x))
    module.head.requires_grad_()
    assert assert_same(fast, module, x) == PARTS
    assert fast.to_network().architecture.graph.fixed_count == 0


def test_a_graph_runs_its_own_forward_and_still_rolls_out(x):
    fast, module = accelerated(x, lambda self, h: self.head(h.softmax(1) * h))
    assert assert_same(fast, module, x) == PARTS
    assert "not a chain" in te.explain(fast)
    torch.testing.assert_close(te.rollout(fast, x, 1)[:, 0], module(x))


def test_a_tensor_taken_to_be_zero(x):
    module = Forecaster()
    bias = module.rnn.bias_hh_l0.requires_grad_(False).zero_()
    fast = te.accelerate(module, x)
    assert assert_same(fast, module, x) == WHOLE
    bias.requires_grad_()
    assert assert_same(fast, module, x) == PARTS
    bias.requires_grad_(False).data.fill_(1)
    assert assert_same(fast, module, x) == PARTS


def test_what_forward_keeps_is_kept(x):
    def remember(self, h):
        self.latest = h
        return self.head(h)

    fast, module = accelerated(x, remember)
    fast(x)
    assert module.latest.shape == (5, 4)


@pytest.mark.parametrize("wrap", [lambda y: (y,), lambda y: {"forecast": y}])
def test_a_result_keeps_its_container(x, wrap):
    fast, module = accelerated(x, lambda self, h: wrap(self.head(h)))
    torch.testing.assert_close(fast(x), module(x))


def test_parts_are_fused_at_any_depth(x):
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            run = nn.Sequential(nn.Conv1d(1, 3, 3, padding="same"), nn.ReLU(), nn.AvgPool1d(2))
            overlapping = nn.Sequential(nn.Conv1d(3, 1, 1), nn.ReLU(), nn.AvgPool1d(2, 1))
            self.stages = nn.ModuleDict({"run": run, "overlapping": overlapping})
            self.members = nn.ModuleList([Forecaster(), Forecaster()])

        def forward(self, x):
            x = self.stages["overlapping"](self.stages["run"](x.mT)).mT
            return sum(member(x).erf() for member in self.members)

    module = Deep()
    fast = te.accelerate(module, x)
    assert assert_same(fast, module, x) == ["conv", *PARTS, *PARTS]
    report = te.explain(fast)
    assert "stages.run[0:3] (Conv1d, ReLU, AvgPool1d): fused" in report
    assert "members.1.rnn (GRU): fused" in report
    assert "overlapping" not in report.partition("In its own forward")[2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("build", "example", "fused"),
    [
        (lambda: nn.LSTM(1, 4, bidirectional=True), torch.ones(6, 5, 1), PARTS * 2),
        (lambda: nn.Sequential(nn.Embedding(3, 2), nn.GRU(2, 4)), torch.ones(6, 5).long(), PARTS),
        (lambda: nn.Conv2d(1, 2, 2), torch.ones(2, 1, 3, 3), []),
        (lambda: nn.Sequential(nn.LazyLinear(2)), torch.ones(2, 3), WHOLE),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8), torch.ones(3, 2, 4), []),
        pytest.param(
            *(lambda: torch.jit.script(nn.Linear(3, 2)), torch.ones(2, 3), []),
            marks=pytest.mark.skipif(
                not hasattr(torch.jit, "script"), reason="torch cannot script"
            ),
        ),
        (lambda: torch.fx.symbolic_trace(te.models.MarkovMLP()), torch.ones(2, 4), WHOLE),
        (lambda: Forecaster(rnn=te.nn.LSTM(1, 4, batch_first=True)), torch.ones(5, 6, 1), WHOLE),
        (nn.Identity, torch.ones(2, 3), []),
    ],
)
def test_any_module_is_taken(forced, build, example, fused):
    module = build()
    fast = te.accelerate(module, example)
    module(example)  # a lazy module draws its weights
    assert assert_same(fast, module, example) == fused
    assert te.explain(fast)


def test_a_small_mlp_is_left_to_torch():
    module, x = te.models.MarkovMLP(), torch.randn(16, 4)
    fast = te.accelerate(module, x)
    assert assert_same(fast, module, x) == []
    assert "torch is faster at this size" in te.explain(fast)
    many = torch.randn(10_000, 4)
    with kernels() as seen:
        fast(many)
    assert seen == WHOLE
    assert "the whole network in one op" in te.explain(fast, many)


def test_explain_takes_networks_and_plain_modules():
    assert "Dense(units=1" in te.explain(te.Network(4, [te.layers.Flatten(), te.layers.Dense(1)]))
    assert "te.accelerate" in te.explain(nn.Linear(2, 1))
    assert "projections" in te.explain(te.nn.LSTM(1, 4, proj_size=2))

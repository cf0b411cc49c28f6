"""Which of a module's methods `accelerate` compiles and calls, and what is done around them."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrizations

import tsengine as te
from tests.nn.test_accelerated import saved_and_loaded
from tests.nn.witness import assert_same, kernels
from tsengine.nn.compiler import session

FUSED = ["region"]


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
    return torch.randn(5, 6, 1)


def accelerated(x, *args, **members):
    module = Forecaster(*args, **members)
    return te.accelerate(module, x), module


def test_no_method_is_called_but_the_one_that_the_user_calls(x):
    calls = []

    class Own(Forecaster):
        def forward(self, x):
            calls.append("forward")
            return super().forward(x)

        def train(self, epochs=10):
            calls.append("train")

    fast = te.accelerate(Own(), x)
    assert calls == []
    fast(x)
    assert calls == ["forward"]
    te.explain(fast, x)
    te.rollout(fast, x, 2)
    assert "train" not in calls


def test_predict_is_fused_and_explain_names_the_methods_that_are_not(x):
    class Own(Forecaster):
        @torch.no_grad()
        def predict(self, x):
            return self.head(self.rnn(x)[0])

        def predict_all(self, batches):
            return [(self(x), torch.compiler.is_compiling()) for x in batches]

        def encode(self, x):
            return self.rnn(x)[0]

    module = Own()
    fast = te.accelerate(module, x)
    with kernels() as seen:
        torch.testing.assert_close(fast.predict(x), module.predict(x))
    assert seen == FUSED
    lines = te.explain(fast).splitlines()
    assert lines[1].startswith("predict on [5, 6, 1]")
    assert lines[2] == "  gru, linear: fused, as the backend is forced"
    assert lines[3] == "In torch, except where they call one of those: encode"
    with kernels() as seen:
        assert not fast.predict_all([x])[0][1]
    assert seen == FUSED


def test_a_seldom_branch_is_taken_as_often_as_in_torch(x):
    def finish(self, h):
        return self.head(h + 1 if random.random() < 0.1 and self.training else h)

    results = []
    for model in accelerated(x, finish):
        random.seed(0)
        results.append(torch.stack([model(x) for _ in range(50)]))
    torch.testing.assert_close(*results)
    assert len(results[0].unique(dim=0)) == 2


def test_other_shapes_and_arguments(x):
    both = accelerated(x, lambda self, h: self.head(h).squeeze())
    assert assert_same(*both, x[:1]) == FUSED
    assert assert_same(*both, x=x, hx=torch.randn(1, 5, 4)) == FUSED
    assert_same(*both, x[:0])
    with pytest.raises(RuntimeError, match="input_size"):
        both[0](torch.randn(5, 6, 2))


def test_a_call_that_fuses_nothing_does_not_go_through_dynamo_again(x):
    module = nn.Hardshrink()
    fast = te.accelerate(module, x)
    with pytest.warns(UserWarning, match="hardshrink: in torch"):
        fast(x)
    module.lambd = 0.1
    with torch.compiler.set_stance("fail_on_recompile"):
        assert fast(x).equal(module(x))


def test_an_overridden_call_runs_once(x):
    class Residual(Forecaster):
        def __call__(self, x):
            return super().__call__(x) + x[:, -1]

    module = Residual()
    fast = te.accelerate(module, x)
    assert assert_same(fast, module, x) == FUSED
    torch.testing.assert_close(fast.to_network()(x), module(x))


def test_another_instance_is_a_plain_module_and_no_subclass_is_announced(x):
    registry = []

    class Base(Forecaster):
        def __init_subclass__(cls):
            registry.append(cls)

    assert type(type(te.accelerate(Base(), x))()) is Base
    assert registry == []


@pytest.mark.parametrize("wrap", [torch.no_grad(), torch.compile(backend="eager")])
def test_forward_may_be_wrapped(x, wrap):
    fast, module = accelerated(x)
    expected = module(x)
    fast.forward = wrap(fast.forward)
    torch.testing.assert_close(fast(x), expected)
    torch.testing.assert_close(te.accelerate(fast, x)(x), expected)


@pytest.mark.parametrize("which", [0, 1])
def test_a_parametrization_of_the_module_itself(x, which):
    module = nn.Linear(1, 3)
    both, expected = (te.accelerate(module, x), module), module(x)
    parametrizations.weight_norm(both[which])
    torch.testing.assert_close(both[0](x), expected)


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
    assert assert_same(twin, fast, x) == FUSED


@torch.no_grad()
def test_whoever_traces_it_gets_torchs_own_ops(x):
    module = nn.Sequential(nn.Linear(1, 2), nn.Tanh())
    fast = te.accelerate(module, x)
    for trace in (make_fx(fast), lambda x: torch.export.export(fast, (x,)).module()):
        torch.testing.assert_close(trace(x)(x), module(x))
    assert assert_same(fast, module, x) == FUSED


@pytest.mark.filterwarnings("ignore:tsengine fuses nothing")
@pytest.mark.parametrize(
    ("build", "example", "fused"),
    [
        (lambda: nn.LSTM(1, 4, bidirectional=True), torch.ones(6, 5, 1), FUSED),
        (lambda: nn.Sequential(nn.Embedding(3, 2), nn.GRU(2, 4)), torch.ones(6, 5).long(), FUSED),
        (lambda: nn.Conv2d(1, 2, 2), torch.ones(2, 1, 3, 3), FUSED),
        (lambda: nn.Sequential(nn.LazyLinear(2)), torch.ones(2, 3), FUSED),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0), torch.randn(3, 2, 4), FUSED * 2),
        (lambda: torch.fx.symbolic_trace(te.models.MarkovMLP()), torch.ones(2, 4), FUSED),
        (lambda: Forecaster(rnn=te.nn.LSTM(1, 4, batch_first=True)), torch.ones(5, 6, 1), None),
        (nn.Identity, torch.ones(2, 3), []),
    ],
)
def test_any_module_is_taken(forced, build, example, fused):
    module = build()
    fast = te.accelerate(module, example)
    fast(example)  # a lazy module draws its weights
    assert assert_same(fast, module, example) == (
        ["recurrence", *FUSED] if fused is None else fused
    )
    assert te.explain(fast)


def test_explain_tries_a_copy_before_the_first_call(x):
    fast, module = accelerated(x, lambda self, h: self.norm(h), norm=nn.BatchNorm1d(4))
    report = te.explain(fast)
    assert "forward on [5, 6, 1], in training mode, with gradients:" in report
    assert "batch_norm: in torch, as it writes in place" in report
    assert module.norm.num_batches_tracked == 0
    assert "not one tensor" in te.explain(te.accelerate(module, (x, None)))


def test_explain_takes_networks_and_plain_modules():
    assert "Dense(units=1" in te.explain(te.Network(4, [te.layers.Flatten(), te.layers.Dense(1)]))
    assert "te.accelerate" in te.explain(nn.Linear(2, 1))
    assert "projections" in te.explain(te.nn.LSTM(1, 4, proj_size=2))


def test_a_slow_first_call_leaves_its_plans_to_the_next(monkeypatch):
    (fast, module), x = accelerated(None), torch.randn(5, 6, 1)
    with monkeypatch.context() as patch:
        patch.setattr(session, "_PATIENCE_SECONDS", -1)
        assert assert_same(fast, module, x) == []
        assert "no plan for this size yet" in te.explain(fast)
    assert assert_same(fast, module, x) in (FUSED, ["recurrence"])


def test_threads_may_share_it(x):
    fast, module = accelerated(x)

    def call(rows):
        with te.backend("cpu"), torch.no_grad():
            return fast(x[:rows])

    sizes = [2, 5, 2, 5]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(call, sizes)), [module(x[:n]) for n in sizes])

"""What `torch.compile(backend="tsengine")` hands to the engine, and what it leaves alone."""

import copy
import os
import pickle
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional

import tsengine as te
from tests.nn.witness import assert_same, kernels
from tsengine.nn.compiler import backend, choice, dynamo, segments

pytestmark = pytest.mark.usefixtures("fresh_dynamo")
ROOT = Path(__file__).parents[3]


class Model(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args):
        return self.function(self, *args)


def pair(function, **members):
    module = Model(function, **members).double()
    return torch.compile(module, backend=backend), module


def batch(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


IN_A_NEW_PROCESS = """
import pytest, torch
from torch._dynamo import config
lstm, x = torch.nn.LSTM(1, 4), torch.randn(9, 2, 1)
before = config.get_config_copy()
y = torch.compile(lambda x: lstm(x)[0].tanh(), backend="tsengine", fullgraph=True)(x)
assert "Fused" in y.grad_fn.name(), y.grad_fn
assert config.get_config_copy() == before
with pytest.raises(Exception, match="RNN, GRU, or LSTM"):
    torch.compile(lambda x: lstm(x)[0].sin(), backend="eager", fullgraph=True)(x)
"""


def test_torch_finds_it_by_name_and_other_backends_keep_their_settings(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["tsengine"]
    (installed := tmp_path / "tsengine-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: tsengine\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ntsengine = {target}\n")
    settings = {
        "PYTHONPATH": f"{tmp_path}:{ROOT}",
        "TSENGINE_BACKEND": "cpu",
        "CXX": "/no/compiler",
    }
    subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS], env=os.environ | settings, check=True)


BETWEEN_TWO_LAYERS = {
    "dropout": (lambda h: functional.dropout(h, 0.5), 1),
    "dropout in place": (lambda h: functional.dropout(h.mul_(2), 0.5, inplace=True), 1),
    "noise": (lambda h: h + torch.randn(len(h), 1, 4, dtype=h.dtype), 1),
    "an op without layers": (torch.erf, 2),
    "one beside the layers": (lambda h: h + torch.linspace(0, 1, 4, dtype=h.dtype).erf(), 1),
    "a mean over the batch": (lambda h: h - h.mean((0, 1)), 2),
    "a graph break": (lambda h: h if h.sum() < 1e9 else -h, 2),
}


@pytest.mark.parametrize("name", BETWEEN_TWO_LAYERS)
def test_an_op_between_two_layers_costs_that_op_alone(forced, name):
    function, regions = BETWEEN_TWO_LAYERS[name]
    both = pair(lambda m, x: m.second(function(m.first(x))))
    assert assert_same(*both, batch(5, 3, 4)) == ["region"] * regions


def test_any_batch_size_and_axis_is_fused(forced):
    both = pair(lambda m, x, h: m.second(m.rnn(x, h)[0]).flatten(1), rnn=nn.GRU(4, 4))
    for size in (4, 7, 1, 3):
        assert assert_same(*both, batch(4, size, 4), batch(1, size, 4))[0] == "region"


def test_after_many_sizes_a_plan_waits_for_its_size_to_recur(forced, monkeypatch):
    monkeypatch.setattr(segments, "_PLANS_AT_ONCE", 1)
    monkeypatch.setattr(segments, "_CALLS_BEFORE_A_PLAN", 2)
    module = nn.Linear(4, 4).double()
    fast = te.accelerate(module, None)
    calls = [assert_same(fast, module, batch(size, 4)) for size in (2, 3, 4, 4, 4)]
    assert calls == [["region"], ["region"], [], [], ["region"]]


def test_recurrences_and_pooled_convolutions_keep_their_own_kernels(forced):
    stacked = nn.LSTM(4, 4, 2, dropout=0.5, batch_first=True)
    both = pair(lambda m, x: m.second(m.rnn(x)[0][:, -1]), rnn=stacked)
    assert assert_same(*both, batch(5, 3, 4)) == ["recurrence", "recurrence", "region"]
    run = nn.Sequential(nn.Conv1d(1, 16, 3, padding="same"), nn.ReLU(), nn.AvgPool1d(2))
    assert assert_same(*pair(lambda m, x: m.run(x), run=run), batch(1, 1, 70_000)) == ["conv"]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_projections_and_packed_sequences(forced):
    def packed(m, x):
        steps = nn.utils.rnn.pack_padded_sequence(m.first(x), [3, 2, 1])
        return m.rnn(steps)[1]

    assert_same(*pair(packed, rnn=nn.GRU(4, 4)), batch(3, 3, 4))
    assert_same(*pair(lambda m, x: m.rnn(x), rnn=nn.LSTM(4, 5, proj_size=2)), batch(3, 3, 4))


def test_an_unused_output_passes_no_gradient(forced):
    def forward(m, x):
        return m.first(x), (m.second(x) * 0).sqrt()  # whose derivative is infinite

    (compiled, module), x = pair(forward), batch(5, 4)
    compiled(x)[0].sum().backward()
    assert module.second.weight.grad is None
    torch.testing.assert_close(x.grad, module.first.weight.sum(0).expand(5, 4))


def test_inputs_and_results_may_be_changed_in_place_afterwards(forced):
    (compiled, module), x = pair(lambda m, x: m.first(x + 1)), batch(5, 4)

    def gradient(model):
        y = model(given := x.clone())
        given.zero_()
        return torch.autograd.grad(y.relu_().sum(), module.first.weight)

    torch.testing.assert_close(gradient(compiled), gradient(module))


def test_a_batch_of_gradients_and_forward_mode(forced):
    (compiled, module), x = pair(lambda m, x: m.second(m.first(x).tanh())), batch(5, 4)
    jacobians = [
        torch.autograd.functional.jacobian(m, x, vectorize=True) for m in (compiled, module)
    ]
    torch.testing.assert_close(*jacobians)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        torch.testing.assert_close(*(forward_ad.unpack_dual(m(dual)) for m in (compiled, module)))


def test_autocast_gives_torchs_bits(forced):
    module, x = Model(lambda m, x: m.second(m.first(x))), torch.randn(5, 4)
    with torch.autocast("cpu"), kernels() as seen:
        assert torch.compile(module, backend=backend)(x).equal(module(x))
    assert seen == []


@pytest.mark.filterwarnings("ignore:tsengine fuses nothing")
def test_a_bad_input_raises_torchs_own_error_and_later_calls_are_fused(forced):
    compiled, module = pair(lambda m, x: m.first(x))
    with pytest.raises(RuntimeError, match=r"^(addmm: )?mat1 and mat2 shapes"):
        compiled(batch(5, 3))
    assert assert_same(compiled, module, batch(5, 4)) == ["region"]


def test_it_can_be_copied_and_pickled(forced):
    module, x = te.models.SalesRNN(), torch.randn(5, 7, 1)
    compiled = torch.compile(module, backend=backend)
    compiled(x)
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert assert_same(twin, module, x) == ["region"]


def test_past_the_recompile_limit_it_runs_in_torch(forced, monkeypatch):
    def forward(m, x):
        m.calls += 1
        return m.first(x) * m.calls

    monkeypatch.setattr(dynamo, "_LEAST_RECOMPILE_LIMIT", 2)
    (compiled, module), x = pair(forward, calls=0), batch(5, 4)
    with torch._dynamo.config.patch(recompile_limit=2):
        for calls in range(1, 5):
            torch.testing.assert_close(compiled(x), module.first(x) * calls)


def test_a_recurrence_is_fused_beside_a_graph_break_in_a_loop(forced):
    def forward(m, x):
        for _ in range(2):
            x = m.rnn(x if torch.rand(()) < 0.5 else -x)[0]
        return x

    assert len(assert_same(*pair(forward, rnn=nn.GRU(4, 4)), batch(5, 3, 4))) == 2


def test_a_long_loop_is_not_traced_to_its_end(forced, monkeypatch):
    def forward(m, x):
        h = None
        for step in x.unbind(1):
            h = m.cell(step, h)
        return h

    monkeypatch.setattr(dynamo, "MOST_OPS", 30)
    both = pair(forward, cell=nn.GRUCell(4, 4))
    with pytest.warns(UserWarning, match="too long to trace"):
        assert assert_same(*both, batch(5, 40, 4)) == []
    assert assert_same(*both, batch(5, 3, 4)) == ["region"]


@pytest.mark.parametrize(("engine_ms", "fused"), [(0.5, ["region"]), (0.95, [])])
@pytest.mark.filterwarnings("ignore:tsengine fuses nothing")
def test_the_faster_of_the_two_runs(monkeypatch, engine_ms, fused):
    now = [0.0]

    def taking(milliseconds, function):
        def call(*arguments):
            now[0] += milliseconds / 1000
            return function(*arguments)

        return call

    def race(ours, theirs, *others, real=choice.race):
        return real(taking(engine_ms, ours), taking(1, theirs), *others)

    monkeypatch.setattr(choice, "perf_counter", lambda: now[0])
    monkeypatch.setattr(choice, "race", race)
    assert assert_same(*pair(lambda m, x: m.first(x).tanh()), batch(5, 4)) == fused


def test_deterministic_algorithms_follow_the_rule_and_time_nothing(poisoned, monkeypatch):
    monkeypatch.delattr(choice, "perf_counter")
    both = pair(lambda m, x: m.second(m.rnn(x)[0]), rnn=nn.GRU(4, 4))
    assert assert_same(*both, batch(9, 5, 4)) == ["region"]


@pytest.mark.parametrize("breaks", [False, True])
def test_it_says_once_that_nothing_is_fused(forced, breaks):
    compiled, _ = pair(lambda m, x: x.erf() if not breaks or x.numel() > x.argmax() else x)
    with pytest.warns(UserWarning, match="fuses nothing") as caught:
        [compiled(batch(5, 4)) for _ in range(3)]
    assert len(caught) == 1
    assert "erf: in torch, as this op is not supported" in str(caught[0].message)


def test_options_are_refused():
    with pytest.raises(Exception, match="takes no mode or options"):
        torch.compile(torch.sin, backend=backend, mode="max-autotune")(torch.ones(2))

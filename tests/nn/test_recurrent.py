import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, rnn

import tsengine as te
from tests.nn.witness import assert_same, kernels
from tests.parity import threads

KINDS = ["RNN", "GRU", "LSTM"]

pytestmark = pytest.mark.filterwarnings("ignore:dropout option adds", "ignore:LSTM with proj")


def pair(kind, *args, **options):
    """Ours and torch's, from the same seed."""
    modules = []
    for package in (te.nn, nn):
        torch.manual_seed(0)
        modules.append(getattr(package, kind)(*args, **options))
    return modules


@st.composite
def calls(draw):
    """Two modules, and valid arguments for them."""
    kind = draw(st.sampled_from(KINDS))
    channels, units, layers = (draw(st.integers(1, most)) for most in (4, 9, 3))
    options = {name: draw(st.booleans()) for name in ("bias", "batch_first", "bidirectional")}
    options["dropout"] = draw(st.sampled_from([0, 0.4, 1]))
    if kind == "RNN":
        options["nonlinearity"] = draw(st.sampled_from(["tanh", "relu"]))
    if kind == "LSTM" and units > 1:
        options["proj_size"] = draw(st.sampled_from([0, 0, 0, 1]))
    training = draw(st.booleans())
    modules = pair(kind, channels, units, layers, dtype=torch.float64, **options)

    def sample(*shape):
        return (3 * torch.randn(shape, dtype=torch.float64)).requires_grad_()

    batch, steps = draw(st.sampled_from([(), (0,), (1,), (3,), (35,)])), draw(st.integers(1, 6))
    x = sample(*((*batch, steps) if options["batch_first"] else (steps, *batch)), channels)
    cells = layers * (1 + options["bidirectional"])
    h, c = sample(cells, *batch, options.get("proj_size") or units), sample(cells, *batch, units)
    hx = draw(st.sampled_from([None, (h, c) if kind == "LSTM" else h]))
    return *(module.train(training) for module in modules), x, hx


@settings(max_examples=200, derandomize=True, deadline=None)
@given(calls())
def test_results_and_gradients_are_torchs(forced, call):
    ours, theirs, x, hx = call
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert bool(assert_same(ours, theirs, x, hx)) == (not ours.proj_size)


def on_state(change):
    return lambda x, hx: (x, tuple(map(change, hx)) if isinstance(hx, tuple) else change(hx))


FAULTS = [
    lambda x, hx: (x.float(), hx),
    lambda x, hx: (x.long(), hx),
    lambda x, hx: (x[None, None], hx),
    lambda x, hx: (torch.cat([x, x], -1), hx),
    lambda x, hx: (x[:0, :0], None),
    lambda x, hx: (x.tolist(), hx),
    lambda x, hx: (x, hx[0] if isinstance(hx, tuple) else (hx, hx)),
    on_state(lambda h: h[None]),
    on_state(lambda h: torch.cat([h, h])),
    on_state(lambda h: h.float()),
]


def error_of(module, *arguments):
    try:
        module(*arguments)
    except Exception as error:
        return type(error), str(error)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(calls().filter(lambda call: call[3] is not None), st.sampled_from(FAULTS))
def test_errors_are_torchs(forced, call, fault):
    ours, theirs, x, hx = call
    assert error_of(ours, *fault(x, hx)) == error_of(theirs, *fault(x, hx))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{"hidden_size": 0}, {"hidden_size": 2, "dropout": 2}])
def test_constructor_errors_are_torchs(kind, options):
    ours, theirs = (error_of(lambda p=p: getattr(p, kind)(1, **options)) for p in (te.nn, nn))
    assert ours == theirs is not None


@pytest.mark.parametrize("kind", KINDS)
def test_float32_runs_on_the_kernels_unforced(kind):
    assert assert_same(*pair(kind, 1, 8, batch_first=True), torch.randn(8, 12, 1)) == ["recurrence"]


@pytest.mark.parametrize(
    ("kind", "units", "batch", "count", "fused"),
    [
        ("LSTM", 64, 5, 2, True),
        ("LSTM", 64, 5, 1, False),
        ("LSTM", 128, 64, 2, True),
        ("LSTM", 128, 33, 2, False),  # its last tiles would be nearly empty
        ("LSTM", 128, 64, 16, False),  # most threads would have none
        ("GRU", 384, 32, 2, True),
        ("GRU", 384, 2, 2, False),
    ],
)
def test_the_choice_follows_the_width_the_batch_and_the_threads(kind, units, batch, count, fused):
    with threads(count), kernels() as seen:
        getattr(te.nn, kind)(1, units)(torch.randn(6, batch, 1))
    assert seen == ["recurrence"] * fused


def test_wide_layers_are_left_to_torch_unless_forced():
    ours, theirs = pair("GRU", 1, 600, dtype=torch.float64)
    x = torch.randn(8, 2, 1, dtype=torch.float64)
    assert assert_same(ours, theirs, x) == []
    assert "faster at this width" in te.explain(ours)
    with te.backend("cpu"):
        assert assert_same(ours, theirs, x) == ["recurrence"]


@pytest.mark.parametrize("kind", KINDS)
def test_what_has_no_kernel_goes_through_torch(forced, kind, monkeypatch):
    ours, theirs = pair(kind, 2, 4)
    x = torch.randn(5, 3, 2)
    packed = rnn.pack_padded_sequence(x, [2, 5, 3], enforce_sorted=False)
    assert assert_same(ours, theirs, packed) == []
    with torch.autocast("cpu"), kernels() as seen:
        assert error_of(ours, x) == error_of(theirs, x)
    assert seen == []
    monkeypatch.setattr("tsengine.nn.recurrent.MAX_LAYERS", 2)
    assert assert_same(*pair(kind, 1, 2, 3), x[..., :1]) == []
    assert ours.to("meta")(x.to("meta"))[0].shape == (5, 3, 4)


def test_half_precision_goes_through_torch(forced):
    x = torch.randn(5, 3, 2).bfloat16()
    assert assert_same(*pair("GRU", 2, 4, dtype=torch.bfloat16), x) == []


def test_function_transforms_go_through_torch(forced):
    ours, theirs = pair("GRU", 2, 4)
    x = torch.randn(5, 3, 2)
    got, expected = (torch.func.grad(lambda x, m=m: m(x)[0].sum())(x) for m in (ours, theirs))
    torch.testing.assert_close(got, expected)


def test_results_can_be_used_as_torchs_are(forced):
    output, (h, c) = te.nn.LSTM(2, 4, 2)(torch.randn(5, 3, 2))
    assert output.view(-1, 4).shape == (15, 4)
    output.relu_().sum().backward()
    h.detach_()
    c.detach_()


def test_parametrized_weights_and_copies(forced):
    ours, theirs = (parametrizations.weight_norm(m, "weight_hh_l0") for m in pair("GRU", 2, 4))
    assert assert_same(ours, theirs, torch.randn(5, 3, 2)) == ["recurrence"]
    ours, theirs = pair("LSTM", 2, 4)
    assert assert_same(copy.deepcopy(ours), theirs, torch.randn(5, 3, 2)) == ["recurrence"]


def test_a_second_derivative_is_torchs(forced):
    ours, theirs = te.nn.LSTM(2, 4).double(), nn.LSTM(2, 4).double()
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(5, 3, 2, dtype=torch.float64, requires_grad=True)

    def penalty_gradients(module):
        (slope,) = torch.autograd.grad(module(x)[0].square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *module.parameters()])

    torch.testing.assert_close(penalty_gradients(ours), penalty_gradients(theirs))


@pytest.mark.parametrize("in_graph", [False, True])
def test_compiled(in_graph):
    torch.compiler.reset()
    ours, theirs = pair("LSTM", 2, 4, 2)
    with torch._dynamo.config.patch(allow_rnn=in_graph):
        compiled = torch.compile(ours, backend="aot_eager", fullgraph=in_graph)
        for steps in (5, 7):
            assert assert_same(compiled, theirs, torch.randn(steps, 3, 2)) == ["recurrence"]


def test_a_large_batch_is_fused_even_for_one_step():
    ours, theirs = pair("GRU", 2, 48)
    assert assert_same(ours, theirs, torch.randn(1, 256, 2)) == ["recurrence"]
    assert assert_same(ours, theirs, torch.randn(1, 8, 2)) == []

"""What `accelerate` promises of any module."""

import copy
import io

import pytest
import torch
from torch import distributed, nn
from torch.utils.checkpoint import checkpoint

import tsengine as te
from tests.nn.witness import assert_same, kernels, outcome
from tsengine.importers import UnsupportedModel

pytestmark = pytest.mark.usefixtures("forced")

REFERENCES = {
    "sunspot": (te.models.SunspotCNN, (1, 6)),
    "temperature": (lambda: te.models.TemperatureMLP("sigmoid"), (14,)),
    "markov": (te.models.MarkovMLP, (4,)),
    "symbol": (te.models.SymbolRNN, (8, 1)),
    "sales": (te.models.SalesRNN, (7, 1)),
}


@pytest.fixture
def sales():
    module, x = te.models.SalesRNN(), torch.randn(5, 7, 1)
    return module, te.accelerate(module, x), x


def losses(module, optimiser, x, y):
    curve = []
    for rows in torch.arange(len(x)).repeat(5).split(16):
        optimiser.zero_grad()
        loss = (module(x[rows]) - y[rows]).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        curve.append(loss.item())
    return curve


@pytest.mark.parametrize("name", REFERENCES)
def test_a_training_loop_follows_the_same_curve(name):
    build, shape = REFERENCES[name]
    module = build()
    plain = copy.deepcopy(module)
    x = torch.randn(64, *shape, dtype=next(module.parameters()).dtype)
    y = 1 + torch.randn_like(module(x)) / 10
    optimiser = torch.optim.Adam(module.parameters(), 0.01)  # made before
    fast = te.accelerate(module, x)
    with kernels() as seen:
        curve = losses(fast, optimiser, x, y)
    assert seen == ["region"] * 20
    expected = losses(plain, torch.optim.Adam(plain.parameters(), 0.01), x, y)
    assert curve == pytest.approx(expected, rel=1e-4)
    assert curve[-1] < curve[0]


def test_the_original_and_the_random_state_are_unchanged():
    module, x = te.models.SalesRNN(), torch.randn(5, 7, 1)
    attributes, state = dict(vars(module)), torch.get_rng_state()
    te.accelerate(module, x)(x[:, :5])
    assert vars(module) == attributes
    assert torch.get_rng_state().equal(state)
    assert (type(module), type(module.rnn)) == (te.models.SalesRNN, nn.RNN)
    with kernels() as seen:
        module(x)
    assert seen == []


def test_it_is_the_same_module(sales):
    module, fast, _ = sales
    assert isinstance(fast, te.models.SalesRNN)
    assert fast.rnn is module.rnn
    assert list(map(id, fast.parameters())) == list(map(id, module.parameters()))
    module.eval()
    fast.note = "shared"
    assert (fast.training, module.note) == (False, "shared")


def test_checkpoints_load_both_ways(sales):
    _, fast, x = sales
    other = te.models.SalesRNN()
    fast.load_state_dict(other.state_dict())
    assert assert_same(fast, other, x) == ["region"]
    other = te.models.SalesRNN()
    other.load_state_dict(fast.state_dict())
    assert assert_same(fast, other, x) == ["region"]


def test_a_hook_on_the_top_runs_once():
    module, x, calls = te.models.MarkovMLP(), torch.randn(5, 4), []
    module.register_forward_hook(lambda _, args, y: calls.append(y) or 2 * y)
    fast = te.accelerate(module, x)
    assert calls == []
    assert assert_same(fast, module, x) == ["region"]
    assert len(calls) == 2


@pytest.mark.parametrize("name", ["head", "rnn"])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook"])
@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_later_hooks_on_submodules_run(sales, name, kind):
    module, fast, x = sales
    part, calls = module.get_submodule(name), []
    assert assert_same(fast, module, x) == ["region"]
    with getattr(part, f"register_{kind}")(lambda hooked, *_: calls.append(hooked)):
        assert "region" in assert_same(fast, module, x)
    assert calls == [part, part]
    assert "region" in assert_same(fast, module, x)
    assert len(calls) == 2


def test_global_hooks_see_every_module(sales):
    module, fast, x = sales
    calls = []
    fast(x)
    with nn.modules.module.register_module_forward_hook(lambda part, *_: calls.append(part)):
        fast(x)
    assert calls == [module.rnn, module.head, fast]


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_is_accelerated_and_has_its_own_weights(sales, duplicate):
    module, fast, x = sales
    twin, before = duplicate(fast), copy.deepcopy(module)
    nn.init.zeros_(module.head.weight)
    with torch.inference_mode():
        twin(x)
    assert assert_same(twin, before, x) == ["region"]


def test_a_shallow_copy_has_its_own_attributes(sales):
    module, fast, x = sales
    twin = copy.copy(fast)
    twin.note = "its own"
    assert not hasattr(module, "note")
    assert assert_same(twin, module, x) == ["region"]


def test_distributed_data_parallel(sales, monkeypatch, request):
    module, fast, x = sales
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    request.addfinalizer(distributed.destroy_process_group)
    assert assert_same(nn.parallel.DistributedDataParallel(fast), module, x) == ["region"]


def test_a_copy_may_be_first_called_in_a_checkpoint(sales):
    module, fast, x = sales
    twin = copy.deepcopy(fast)
    checkpoint(twin, x, use_reentrant=False).sum().backward()
    module(x).sum().backward()
    torch.testing.assert_close(twin.head.weight.grad, module.head.weight.grad)


def test_conversions(sales):
    module, fast, x = sales
    assert fast.double() is fast
    assert assert_same(fast, module, x.double()) == ["region"]
    with pytest.raises(ValueError, match="dtype"):
        fast(x)
    assert assert_same(fast.bfloat16(), module, x.bfloat16()) == []
    assert assert_same(fast.float(), module, x) == ["region"]
    assert fast.to("meta")(x.to("meta")).shape == (5, 1)


def test_compiled_with_a_recurrence(sales):
    module, fast, x = sales
    compiled = torch.compile(fast, backend="aot_eager")
    assert assert_same(compiled, module, x) == ["region"]
    module.head.register_forward_hook(lambda _, args, y: y + 1)
    assert assert_same(compiled, module, x) == ["region"]


def test_compiled_in_one_graph():
    module, x = te.models.SunspotCNN(), torch.randn(5, 1, 6, dtype=torch.float64)
    compiled = torch.compile(te.accelerate(module, x), backend="aot_eager", fullgraph=True)
    assert_same(compiled, module, x)


def test_a_sequential_still_slices():
    module, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1)), torch.randn(5, 4)
    fast = te.accelerate(module, x)
    assert len(fast) == 3
    for front in (fast[:2], copy.deepcopy(fast[:2]), saved_and_loaded(fast[:2])):
        assert_same(front, module[:2], x)


def test_accelerating_and_importing_it_again(sales):
    module, fast, x = sales
    assert assert_same(te.accelerate(fast, x), module, x) == ["region"]
    torch.testing.assert_close(te.from_torch(fast, x)(x), module(x))
    outer = nn.Sequential(fast, nn.Linear(1, 2))
    assert assert_same(te.accelerate(outer, x), outer, x) == ["region"]


def test_functional_call(sales):
    module, fast, x = sales
    other = dict(te.models.SalesRNN().named_parameters())
    got, expected = (torch.func.functional_call(m, other, x) for m in (fast, module))
    torch.testing.assert_close(got, expected)
    assert assert_same(fast, module, x) == ["region"]


def test_a_rollout_takes_the_present_weights(sales):
    module, fast, x = sales
    for change in (lambda: None, module.head.bias.detach().zero_, module.rnn.bias_hh_l0.normal_):
        module.head.weight.detach().normal_()
        change()
        expected = te.rollout(te.from_torch(module, x), x, 3)
        torch.testing.assert_close(te.rollout(fast, x, 3), expected)


def test_a_rollout_names_what_cannot_be_read():
    module = nn.Sequential(nn.Linear(4, 3), nn.Hardshrink(), nn.Linear(3, 1))
    with pytest.raises(UnsupportedModel, match="hardshrink"):
        te.rollout(te.accelerate(module, torch.randn(5, 4)), torch.randn(2, 4), 3)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"module must be a torch\.nn\.Module"):
        te.accelerate(len, torch.ones(2, 4))
    with pytest.raises(ValueError, match="layout"):
        te.accelerate(nn.Linear(4, 1), torch.ones(2, 4), layout="TBC")


def test_the_same_seed_drops_the_same_units():
    module = nn.Sequential(nn.Conv1d(1, 4, 2), nn.ReLU(), nn.AvgPool1d(2), nn.Dropout(0.5))
    x = torch.randn(5, 1, 9)
    torch.testing.assert_close(outcome(te.accelerate(module, x), x), outcome(module, x))

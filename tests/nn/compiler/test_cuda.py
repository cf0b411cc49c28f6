"""The compile backend on a real GPU."""

import copy

import pytest
import torch
from torch import nn

import tsengine as te
from tests.nn.compiler import programs
from tests.nn.witness import kernels
from tsengine.importers.global_state import full_precision
from tsengine.nn.compiler import backend

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU"),
    pytest.mark.usefixtures("fresh_dynamo"),
]


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr("tsengine.nn.gpu_crossover._LEAST_VALUES", 1)


class Forecaster(nn.Module):
    def __init__(self, units):
        super().__init__()
        self.rnn, self.dropout = nn.GRU(1, units, batch_first=True), nn.Dropout(0.2)
        self.head = nn.Linear(units, 1)

    def forward(self, x):
        return self.head(self.dropout(self.rnn(x)[0][:, -1].tanh()))


def outcome(module, x):
    torch.manual_seed(1)
    y = module(x)
    y = y[0] if isinstance(y, tuple) else y
    gradients = torch.autograd.grad(y.square().sum(), [x, *module.parameters()], allow_unused=True)
    return y, gradients, torch.rand(1, device="cuda")


def regions_of_an_exact_call(module, x):
    compiled = torch.compile(copy.deepcopy(module), backend=backend)
    with full_precision():
        expected = outcome(module, x)
        with kernels() as seen:
            got = outcome(compiled, x)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    return seen


@pytest.mark.parametrize("batch", [1, 100])
def test_a_narrow_model_is_one_region_with_torchs_dropout(batch):
    x = torch.randn(batch, 12, 1, device="cuda", requires_grad=True)
    assert regions_of_an_exact_call(Forecaster(8).cuda(), x) == ["region"]


@pytest.mark.filterwarnings("ignore:tsengine fuses nothing")
def test_a_wide_model_is_left_to_torch():
    x = torch.randn(16, 12, 1, device="cuda", requires_grad=True)
    assert regions_of_an_exact_call(Forecaster(512).cuda(), x) == []


@pytest.mark.filterwarnings("ignore:tsengine fuses nothing")
def test_dropout_between_recurrent_layers_is_cudnns():
    x = torch.randn(12, 16, 1, device="cuda")
    fast = te.accelerate(nn.GRU(1, 8, 2, dropout=0.5).cuda(), x)
    assert "Cudnn" in fast(x)[0].grad_fn.name()


def test_several_inputs_and_outputs_with_an_op_in_between():
    body = ["h = self.dense(h) + x", "extra = self.other(h)", "h = self.norm(h.erf()) * x"]
    module = programs.scope_of(body)["Model"]().cuda()
    x = torch.randn(40, programs.STEPS, programs.WIDTH, device="cuda", requires_grad=True)
    with te.backend("triton"):
        assert regions_of_an_exact_call(module, x) == ["region"] * 2


def test_a_call_after_the_first_does_not_synchronise():
    x = torch.randn(100, 12, 1, device="cuda")
    fast = te.accelerate(Forecaster(8).cuda(), x)
    fast(x).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        fast(x).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert "fused" in te.explain(fast)

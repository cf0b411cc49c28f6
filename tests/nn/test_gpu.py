"""The drop-in on the Triton kernels: on the GPU if there is one, and else in the interpreter."""

import copy
import re

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

import tsengine as te
from tests.gpu.stand_ins import INTERPRETED
from tsengine import layers
from tsengine.importers.global_state import full_precision
from tsengine.layers import Graph
from tsengine.nn import compiler, gpu_crossover, recurrent
from tsengine.nn.crossover import NEVER
from tsengine.nn.eligibility import weights_fit

DEVICE = "cpu" if INTERPRETED else "cuda"


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(1, 2, batch_first=True), nn.Linear(2, 1)

    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])


def chain(steps, *stack):
    return Graph(steps, 1, stack)


def test_a_module_runs_in_one_launch_wherever_it_has_been_moved():
    module, x = Forecaster().double(), torch.randn(3, 2, 1, dtype=torch.float64)
    fast = te.accelerate(copy.deepcopy(module), x).to(DEVICE)
    with te.backend("triton"):
        y = fast(x.to(DEVICE))
        explanation = te.explain(fast)
    assert "Fused" in y.grad_fn.name()
    torch.testing.assert_close(y.cpu(), module(x), rtol=1e-10, atol=1e-11)
    assert "A pass or a whole rollout: one Triton launch" in explanation


def test_the_rule_leaves_wide_layers_and_small_calls_to_torch():
    assert [gpu_crossover.for_recurrence(width, 128) for width in (64, 65)] == [2048, NEVER]
    assert gpu_crossover.for_convolution(32, 1, 3, 1024) == 2048
    assert gpu_crossover.for_convolution(64, 64, 3, 1024) == NEVER
    assert 1000 < gpu_crossover.for_network(chain(24, layers.LSTM(64), layers.Last())) < 20_000
    assert 10_000 < gpu_crossover.for_network(chain(4, layers.Flatten(), layers.Dense(10))) < NEVER
    for wide, reason in [
        (chain(24, layers.LSTM(65)), "at the width of LSTM"),
        (chain(4, layers.Flatten(), layers.Dense(300)), "not one launch, because .* 300 wide"),
    ]:
        assert gpu_crossover.for_network(wide) == NEVER
        assert re.search(reason, gpu_crossover.why_torch(wide))


def test_explain_names_the_path_on_a_gpu_with_and_without_triton(monkeypatch):
    narrow, wide = (te.Network(4, [layers.Flatten(), layers.Dense(n)]) for n in (1, 300))
    conv = te.nn.ConvReLUPool(1, 32, 3)
    with FakeTensorMode():
        narrow, wide = (
            te.Network.from_weights(net.spec, torch.empty(net.weights.shape, device="cuda"))
            for net in (narrow, wide)
        )
        conv.weight = nn.Parameter(torch.empty(32, 1, 3, device="cuda"))
    assert te.explain(narrow).startswith("Network (kernels: the GPU, Triton)")
    assert "one Triton launch" in te.explain(narrow)
    assert "step by step" in te.explain(wide)
    assert "is 300 wide" in te.explain(wide)
    assert "fused where batch x length is at least 2,097,152" in te.explain(conv)
    assert recurrent.least_batch(nn.RNN(1, 8), 1, narrow.weights, False) == 1 << 21

    monkeypatch.setattr(gpu_crossover, "HAS_TRITON", False)
    assert "plain torch" in te.explain(narrow)
    assert "torch, as Triton is not installed" in te.explain(conv)
    assert recurrent.least_batch(nn.RNN(1, 8), 1, narrow.weights, False) == NEVER
    assert not weights_fit([torch.empty(1)], narrow.weights)


def precisions():
    cudnn, products = torch.backends.cudnn, torch.backends.cuda.matmul
    return cudnn.enabled, *(part.fp32_precision for part in (products, cudnn.conv, cudnn.rnn))


@pytest.fixture
def default_precisions():
    yield
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.fp32_precision = "none"
    torch.backends.mkldnn.matmul.fp32_precision = "none"
    torch.backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize(
    "choose",
    [
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    ],
)
def test_a_module_is_read_without_tf32_and_the_settings_are_kept(default_precisions, choose):
    choose()
    before = precisions()
    with full_precision():
        assert not torch.backends.cudnn.enabled
        assert not torch.backends.cuda.matmul.allow_tf32
    module, x = nn.Linear(64, 1).to(DEVICE), torch.randn(8, 64, device=DEVICE)
    assert te.from_torch(module, x).weights.device == x.device
    assert precisions() == before


def test_a_region_with_several_inputs_and_outputs():
    module = Forecaster().double().to(DEVICE)

    def step(x, h):
        y, state = module.rnn(nn.functional.dropout(x), h)
        return module.head(y).mT, state

    x, h = (torch.randn(*size, dtype=torch.float64).to(DEVICE) for size in ((3, 2, 1), (1, 3, 2)))
    inputs, results = [x.requires_grad_(), h.requires_grad_(), *module.parameters()], []
    for function in (torch.compile(step, backend=compiler.backend), step):
        torch.manual_seed(0)
        with te.backend("triton"):
            y, state = function(x, h)
        results.append((y, state, torch.autograd.grad(y.sin().sum() + state.sum(), inputs)))
    assert "Fused" in results[0][0].grad_fn.name()
    torch.testing.assert_close(*results)

"""The stand-alone kernels beside torch's, forward and with backward."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import pytest
import torch
from torch import nn

import tsengine as te
from benchmarks.turns import in_turns


@dataclass(frozen=True)
class Convolution:
    batch: int
    channels: int
    filters: int
    length: int
    kernel: int

    family = "conv-ReLU-pool"

    def __str__(self):
        sizes = f"{self.channels} to {self.filters}, length {self.length:,}, kernel {self.kernel}"
        return f"{self.family}, batch {self.batch:,}, {sizes}"

    @cached_property
    def parts(self):
        """The input, torch's module, and ours on the same weights."""
        sizes = (self.channels, self.filters, self.kernel)
        ours = te.nn.ConvReLUPool(*sizes, padding=1, pool=3)
        conv = nn.Conv1d(*sizes, padding=1)
        conv.load_state_dict(ours.state_dict())
        x = torch.randn(self.batch, self.channels, self.length)
        return x, nn.Sequential(conv, nn.ReLU(), nn.AvgPool1d(3)), ours


@dataclass(frozen=True)
class Recurrence:
    cell: str
    batch: int
    steps: int
    units: int

    family = "recurrence"

    def __str__(self):
        return f"{self.cell}, batch {self.batch}, {self.steps:,} steps, {self.units} units"

    @cached_property
    def parts(self):
        theirs = getattr(nn, self.cell)(1, self.units, batch_first=True)
        ours = getattr(te.nn, self.cell)(1, self.units, batch_first=True)
        ours.load_state_dict(theirs.state_dict())
        return torch.randn(self.batch, self.steps, 1), theirs, ours


SHAPES = [
    Convolution(16_384, 1, 32, 6, 3),
    Convolution(16_384, 32, 64, 2, 2),
    Convolution(256, 1, 32, 1024, 3),
    Convolution(256, 32, 64, 256, 3),
    *(
        Recurrence(cell, *sizes)
        for sizes in [(128, 7, 8), (256, 96, 32), (256, 96, 64), (1, 1000, 32)]
        for cell in ("RNN", "GRU", "LSTM")
    ),
]


def output(module, x):
    y = module(x)
    return y[0] if isinstance(y, tuple) else y


def with_backward(module, x):
    """Differentiates for the input too, unless it is a network's own: a single channel."""
    x = x.detach().requires_grad_(min(x.shape[1:]) > 1)
    leaves = [x] * x.requires_grad + list(module.parameters())
    pull = torch.rand(output(module, x).shape, generator=torch.Generator().manual_seed(0))
    return lambda: torch.autograd.grad(output(module, x), leaves, pull)


@lru_cache(maxsize=3)
def prepared(shape, backward, runner):
    torch.manual_seed(0)
    x, theirs, ours = shape.parts
    if runner == "torch.compile":
        torch.compiler.reset()
    modules = {"tsengine": ours, "torch": theirs}
    module = modules[runner] if runner in modules else torch.compile(theirs, dynamic=False)

    def runner_of(module):
        return (
            with_backward(module, x) if backward else torch.no_grad()(lambda: [output(module, x)])
        )

    run = runner_of(module)
    for got, expected in zip(run(), runner_of(theirs)(), strict=True):
        # By norm, as rounding may put a few of so many values on either side of ReLU's kink.
        assert (got - expected).norm() <= (1e-3 if backward else 1e-6) * expected.norm()
    return run


def measure(benchmark, shape, backward, runner):
    passes = "with backward" if backward else "forward"
    benchmark.group = f"{shape}, {passes}"
    family = f"{shape.family}, {passes}"
    benchmark.extra_info.update(runner=runner, target=1.8, family=family, mean_target=5)
    benchmark(prepared(shape, backward, runner))


@in_turns(["tsengine", "torch", "torch.compile"])
@pytest.mark.parametrize("shape", SHAPES, ids=str, scope="module")
def test_forward(benchmark, shape, turn, runner):
    if runner == "torch.compile" and isinstance(shape, Recurrence):
        pytest.skip("torch.compile leaves recurrent modules to eager torch")
    measure(benchmark, shape, False, runner)


@in_turns(["tsengine", "torch"])
@pytest.mark.parametrize("shape", SHAPES, ids=str, scope="module")
def test_with_backward(benchmark, shape, turn, runner):
    measure(benchmark, shape, True, runner)

"""The stand-alone kernels that are timed, forward and with backward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

import tsengine as te
from tsengine.layers import Graph


@dataclass(frozen=True)
class Convolution:
    batch: int
    channels: int
    filters: int
    length: int
    kernel: int
    device: str = "cpu"

    family = "conv-ReLU-pool"

    def __str__(self) -> str:
        sizes = f"{self.channels} to {self.filters}, length {self.length:,}, kernel {self.kernel}"
        return f"{self.family}, batch {self.batch:,}, {sizes}"

    @cached_property
    def parts(self) -> tuple[Tensor, nn.Module, nn.Module]:
        """The input, torch's module, and ours on the same weights."""
        sizes = (self.channels, self.filters, self.kernel)
        ours = te.nn.ConvReLUPool(*sizes, padding=1, pool=3)
        conv = nn.Conv1d(*sizes, padding=1)
        conv.load_state_dict(ours.state_dict())
        x = torch.randn(self.batch, self.channels, self.length, device=self.device)
        theirs = nn.Sequential(conv, nn.ReLU(), nn.AvgPool1d(3))
        return x, theirs.to(self.device), ours.to(self.device)

    @property
    def graph(self) -> Graph:
        layer = te.layers.Conv1d(self.filters, self.kernel, "relu", padding=1, pool=3)
        return Graph(self.length, self.channels, [layer])


@dataclass(frozen=True)
class Recurrence:
    cell: str
    batch: int
    steps: int
    units: int
    device: str = "cpu"

    family = "recurrence"

    def __str__(self) -> str:
        return f"{self.cell}, batch {self.batch}, {self.steps:,} steps, {self.units} units"

    @cached_property
    def parts(self) -> tuple[Tensor, nn.Module, nn.Module]:
        theirs = getattr(nn, self.cell)(1, self.units, batch_first=True)
        ours = getattr(te.nn, self.cell)(1, self.units, batch_first=True)
        ours.load_state_dict(theirs.state_dict())
        x = torch.randn(self.batch, self.steps, 1, device=self.device)
        return x, theirs.to(self.device), ours.to(self.device)

    @property
    def graph(self) -> Graph:
        return Graph(self.steps, 1, [getattr(te.layers, self.cell)(self.units)])


SHAPES: list[Convolution | Recurrence] = [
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


def output(module: nn.Module, x: Tensor) -> Tensor:
    y = module(x)
    return y[0] if isinstance(y, tuple) else y


def passes(
    module: nn.Module, x: Tensor, grad_output: Tensor | None
) -> Callable[[], Sequence[Tensor]]:
    """A function that gives the output, or with `grad_output` the weights' gradients.

    The input gets a gradient too, unless it has one channel, as a network's first layer does.
    """
    if grad_output is None:
        return torch.no_grad()(lambda: [output(module, x)])
    x = x.detach().requires_grad_(min(x.shape[1:]) > 1)
    leaves = [x] * x.requires_grad + list(module.parameters())
    return lambda: torch.autograd.grad(output(module, x), leaves, grad_output)


def error_by_norm(found: Sequence[Tensor], exact: Sequence[Tensor], backward: bool) -> float:
    """As a share of the tolerance. By norm, as rounding moves a few values past ReLU's kink."""
    errors = [(a - b).norm() / b.norm() for a, b in zip(found, exact, strict=True)]
    return float(torch.stack(errors).max()) / (1e-3 if backward else 1e-6)

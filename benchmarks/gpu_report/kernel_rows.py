"""The CPU's stand-alone kernels, on the GPU: forward, and with backward."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.measuring import IN_A_GRAPH, Row
from benchmarks.gpu_report.results import ENGINE
from benchmarks.test_kernels import SHAPES, Convolution, Recurrence, output
from tsengine.nn import gpu_crossover


class KernelRow(Row):
    def __init__(
        self, machine: Machine, shape: Convolution | Recurrence, backward: bool, scale: int
    ) -> None:
        super().__init__(machine)
        self.shape, self.backward, self.heavy = shape, backward, scale > 1
        passes = "with backward" if backward else "forward"
        self.name, self.peers = f"{shape}, {passes}", ("torch", "torch" + IN_A_GRAPH)
        if isinstance(shape, Convolution):  # the compiler leaves recurrent modules to cuDNN
            self.peers += ("torch.compile", "torch.compile" + IN_A_GRAPH)
            self.target = {"ratio": 2, "against": "torch.compile"}
        else:
            self.target = {"ratio": 1.5, "against": "torch"}
        self.target["family"] = f"{shape.family}, {passes}, batches x {scale}"

    @cached_property
    def _parts(self) -> tuple[Tensor, Tensor, nn.Module, nn.Module]:
        """The input, the output's gradient, torch's module, and ours on the same weights."""
        torch.manual_seed(0)
        one, theirs, ours = replace(self.shape, batch=1).parts
        device, batch = self.machine.device, self.shape.batch
        x = torch.randn(batch, *one.shape[1:], device=device)
        pull = torch.rand(batch, *output(theirs, one).shape[1:], device=device)
        return x, pull, theirs.to(device), ours.to(device)

    @cached_property
    def _compiled(self) -> nn.Module:
        torch.compiler.reset()
        return torch.compile(self._parts[2], dynamic=False)

    def prepare(self, runner: str) -> Callable:
        x, pull, theirs, ours = self._parts
        module = self._compiled if "compile" in runner else ours if runner == ENGINE else theirs
        run = self._runner(module, x, pull)
        return self.machine.graph(run) if runner.endswith(IN_A_GRAPH) else run

    def _runner(self, module: nn.Module, x: Tensor, pull: Tensor) -> Callable:
        """Differentiates for the input too, unless it is a network's own: a single channel."""
        if not self.backward:
            return torch.no_grad()(lambda: [output(module, x)])
        x = x.detach().requires_grad_(min(x.shape[1:]) > 1)
        leaves = [x] * x.requires_grad + list(module.parameters())
        return lambda: torch.autograd.grad(output(module, x), leaves, pull)

    @cached_property
    def _exact(self) -> list[Tensor]:
        x, pull, theirs, _ = self._parts
        return self._runner(copy.deepcopy(theirs).double(), x.double(), pull.double())()

    def error(self, result: Any) -> float:
        """By norm, as rounding may put a few of so many values on either side of ReLU's kink."""
        pairs = zip(result, self._exact, strict=True)
        errors = torch.stack([(got - exact).norm() / exact.norm() for got, exact in pairs])
        return float(errors.max()) / (1e-3 if self.backward else 1e-6)

    def facts(self) -> dict[str, Any]:
        shape = self.shape
        if isinstance(shape, Convolution):
            sizes = (shape.filters, shape.channels, shape.kernel, shape.length)
            least = gpu_crossover.for_convolution(*sizes)
        else:
            least = gpu_crossover.for_recurrence(shape.units)
        return {"drop_in_chooses": ENGINE if shape.batch >= least else "torch"}


def rows(machine: Machine, scale: int) -> list[Row]:
    shapes = [replace(shape, batch=scale * shape.batch) for shape in SHAPES]
    shapes = machine.size(shapes, [Convolution(2, 2, 2, 4, 2), Recurrence("RNN", 2, 2, 2)])
    return [
        KernelRow(machine, shape, backward, scale) for backward in (False, True) for shape in shapes
    ]

"""The CPU's stand-alone kernels, on the GPU: forward, and with backward."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.measuring import Row
from benchmarks.gpu_report.results import ENGINE, IN_A_GRAPH, WITH_TF32
from benchmarks.workloads.kernels import (
    SHAPES,
    Convolution,
    Recurrence,
    error_by_norm,
    output,
    passes,
)
from tsengine.nn import gpu_crossover


class KernelRow(Row):
    def __init__(
        self, machine: Machine, shape: Convolution | Recurrence, backward: bool, scale: int
    ) -> None:
        super().__init__(machine)
        self.shape, self.backward, self.heavy = shape, backward, scale > 1
        way = "with backward" if backward else "forward"
        self.name, self.peers = f"{shape}, {way}", ("torch", "torch" + WITH_TF32)
        self.minor = (ENGINE + IN_A_GRAPH, "torch" + IN_A_GRAPH)
        if isinstance(shape, Convolution):  # the compiler leaves recurrent modules to cuDNN
            self.peers += ("torch.compile",)
            self.minor += ("torch.compile" + IN_A_GRAPH,)
        self.peers += self.minor

    @cached_property
    def _parts(self) -> tuple[Tensor, Tensor, nn.Module, nn.Module]:
        """The input, the output's gradient, torch's module, and ours on the same weights."""
        torch.manual_seed(0)
        one, theirs, ours = replace(self.shape, batch=1).parts
        device, batch = self.machine.device, self.shape.batch
        x = torch.randn(batch, *one.shape[1:], device=device)
        grad_output = torch.rand(batch, *output(theirs, one).shape[1:], device=device)
        return x, grad_output, theirs.to(device), ours.to(device)

    @cached_property
    def _compiled(self) -> nn.Module:
        torch.compiler.reset()
        return torch.compile(self._parts[2], dynamic=False)

    def prepare(self, runner: str) -> Callable:
        x, grad_output, theirs, ours = self._parts
        module = self._compiled if "compile" in runner else ours if ENGINE in runner else theirs
        run = passes(module, x, grad_output if self.backward else None)
        return self.machine.graph(run) if runner.endswith(IN_A_GRAPH) else run

    @cached_property
    def _exact(self) -> list[Tensor]:
        x, grad_output, theirs, _ = self._parts
        exact = copy.deepcopy(theirs).double()
        return passes(exact, x.double(), grad_output.double() if self.backward else None)()

    def error(self, result: Any) -> float:
        return error_by_norm(result, self._exact, self.backward)

    def facts(self) -> dict[str, Any]:
        shape = self.shape
        if isinstance(shape, Convolution):
            sizes = (shape.filters, shape.channels, shape.kernel, shape.length)
            least = gpu_crossover.for_convolution(*sizes)
        else:
            least = gpu_crossover.for_recurrence(shape.units, shape.steps)
        return {"drop_in_chooses": ENGINE if shape.batch >= least else "torch"}


def rows(machine: Machine, scale: int) -> list[Row]:
    shapes = [replace(shape, batch=scale * shape.batch) for shape in SHAPES]
    shapes = machine.size(shapes, [Convolution(2, 2, 2, 4, 2), Recurrence("RNN", 2, 2, 2)])
    return [
        KernelRow(machine, shape, backward, scale) for backward in (False, True) for shape in shapes
    ]

"""`te.nn` modules beside torch's, on the same weights."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from benchmarks.cases.base import CheckedRow, Row
from benchmarks.peers.torch_rollout import compile_afresh
from benchmarks.report.results import ENGINE, IN_A_GRAPH, WITH_TF32
from benchmarks.workloads.flops import Work, multiply_adds, with_backward
from benchmarks.workloads.kernels import SHAPES, Convolution, Recurrence, error_by_norm, passes


@dataclass(eq=False, kw_only=True)
class KernelRow(CheckedRow):
    shape: Convolution | Recurrence
    backward: bool

    autograd = True  # a forward pass turns it off by itself

    def set_up(self) -> None:
        _ = self.shape.parts, self._grad_output

    def on_gpu(self, scale: int) -> Self:
        shape = replace(self.shape, batch=scale * self.shape.batch, device="cuda")
        captured = (runner + IN_A_GRAPH for runner in (*self.peers, ENGINE))
        return replace(self, shape=shape, peers=(*self.peers, *captured, "torch" + WITH_TF32))

    def as_toy(self) -> Self:
        length = "length" if isinstance(self.shape, Convolution) else "steps"
        return replace(self, shape=replace(self.shape, batch=2, device="cpu", **{length: 4}))

    def prepare(self, runner: str) -> Callable[[], Any]:
        x, theirs, ours = self.shape.parts
        if runner == "torch.compile":
            theirs = compile_afresh(theirs)
        return passes(ours if runner == ENGINE else theirs, x, self._grad_output)

    def error(self, runner: str, first_result: Any) -> float:
        return error_by_norm(first_result, self._exact, self.backward)

    @property
    def work(self) -> Work:
        graph, batch = self.shape.graph, self.shape.batch
        if not self.backward:
            return Work(
                batch * multiply_adds(graph), batch * (graph.input.size + graph.output.size)
            )
        to_input = graph.input.width > 1
        values = (1 + to_input) * graph.input.size + 2 * graph.output.size
        return Work(batch * with_backward(graph, to_input), batch * values)

    @cached_property
    def _grad_output(self) -> Tensor | None:
        x, theirs, _ = self.shape.parts
        if not self.backward:
            return None
        return torch.rand(len(x), *passes(theirs, x[:1], None)()[0].shape[1:], device=x.device)

    @cached_property
    def _exact(self) -> Sequence[Tensor]:
        x, theirs, _ = self.shape.parts
        grad_output = None if self._grad_output is None else self._grad_output.double()
        return passes(copy.deepcopy(theirs).double(), x.double(), grad_output)()


def rows() -> list[Row]:
    return [
        KernelRow(
            section=f"{shape.family} {'with backward' if backward else 'forward'}",
            name=str(shape).removeprefix(f"{shape.family}, "),
            # The compiler leaves recurrent modules to eager torch.
            peers=("torch", "torch.compile")[: 1 + isinstance(shape, Convolution)],
            shape=shape,
            backward=backward,
        )
        for shape in SHAPES
        for backward in (False, True)
    ]

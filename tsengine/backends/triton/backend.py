"""Sends each op to its kernel, or beyond the kernels' limits to the layer-by-layer path."""

from functools import lru_cache, partial

import torch
from torch import Tensor

from tsengine.backends.autograd import differentiable
from tsengine.backends.base import Backend, Batch, GatherCall, Pair, RolloutCall, State
from tsengine.backends.passes import Passes, Program, optimize, optimize_rollout
from tsengine.backends.passes.rewriter import work
from tsengine.backends.reference import training
from tsengine.backends.reference.rollout import roll_out
from tsengine.backends.training import TrainCall, TrainResult
from tsengine.backends.triton.drivers import long_conv, windows
from tsengine.backends.triton.drivers.backward import backward
from tsengine.backends.triton.drivers.batch import batch_target
from tsengine.backends.triton.drivers.forward import forward
from tsengine.backends.triton.drivers.rollout import rollout, rollout_target
from tsengine.backends.triton.drivers.train import train, train_target
from tsengine.backends.triton.first_use import run_checked
from tsengine.backends.triton.layerwise import LayerwiseBackend
from tsengine.backends.triton.limits import (
    EPILOGUES,
    exceeded_limit,
    fits_train_kernel,
    why_not_one_launch,
)
from tsengine.layers import Conv1d, Graph

_WORTH_FOLDING = 0.5  # of the work without, as torch's kernels fold the weights anew for each call


class TritonBackend(Backend):
    def __init__(self, passes: frozenset[str]) -> None:
        self.passes = Passes(EPILOGUES, passes)
        self._layerwise = LayerwiseBackend(self, self.passes)

    def windows(self, series: Tensor, size: int, step: int, horizon: int) -> Pair:
        return run_checked("windows", windows.windows, None, series, size, step, horizon)

    def gather_windows(self, call: GatherCall) -> Pair:
        return run_checked("gather_windows", windows.gather_windows, None, call)

    def forward_stateful(self, batch: Batch, y: Tensor, final: State) -> None:
        if why_not_one_launch(batch.graph, self.passes):
            return self._layerwise.forward_stateful(batch, y, final)
        run, target = partial(forward, self.passes), batch_target(batch, backward=False)
        run_checked("forward_stateful", run, target, batch, y, final)

    def backward_stateful(
        self, batch: Batch, dy: Tensor | None, dfinal: State, dinitial: State
    ) -> Pair:
        if why_not_one_launch(batch.graph, self.passes):
            return self._layerwise.backward_stateful(batch, dy, dfinal, dinitial)
        run, target = partial(backward, self.passes), batch_target(batch, backward=True)
        return run_checked("backward_stateful", run, target, batch, dy, dfinal, dinitial)

    def conv1d(self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None) -> Tensor:
        given = layer, x, weights, index
        if not long_conv.fits(layer, x, self.passes):
            return self._layerwise.conv1d(*given)
        target = batch_target(long_conv.by_position(*given), backward=False)
        return run_checked("conv1d", partial(long_conv.conv1d, self.passes), target, *given)

    def conv1d_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None, dy: Tensor
    ) -> Pair:
        given = layer, x, weights, index
        if not long_conv.fits(layer, x, self.passes):
            return self._layerwise.conv1d_backward(*given, dy)
        run = partial(long_conv.conv1d_backward, self.passes)
        target = batch_target(long_conv.by_position(*given), backward=True)
        return run_checked("conv1d_backward", run, target, *given, dy)

    def rollout(self, call: RolloutCall) -> Tensor:
        kind = call.steps, call.advance, call.carry, call.shared
        if (program := _rollout_program(call.graph, self.passes, *kind)) is None:
            return roll_out(call, differentiable(self)).clone(memory_format=torch.contiguous_format)
        run = partial(rollout, self.passes, program)
        return run_checked("rollout", run, rollout_target(call, program, self.passes), call)

    def train(self, call: TrainCall) -> TrainResult:
        if not fits_train_kernel(call, self.passes):
            return training.train(call, differentiable(self))
        return run_checked("train", partial(train, self.passes), train_target(call), call)


@lru_cache(maxsize=256)
def _rollout_program(
    graph: Graph, passes: Passes, steps: int, advance: int, carry: bool, shared: bool
) -> Program | None:
    """The best within the limits: folding may widen a graph, and streaming lengthens it."""
    folded, plain = (
        optimize_rollout(graph, passes, steps, advance, carry, s) for s in (shared, False)
    )
    gains = folded.total(work, steps, advance) < _WORTH_FOLDING * plain.total(work, steps, advance)
    programs = [folded] * gains + [plain, optimize(graph, passes, stateful=carry), folded]
    return next((program for program in programs if not exceeded_limit(program)), None)

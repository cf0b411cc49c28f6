"""The Python side of the C++ kernels. It allocates their results, and sorts their series."""

import os
from functools import cache, partial

import torch
from torch import Tensor

from tsengine.backends.base import (
    NO_STATE,
    Backend,
    Batch,
    GatherCall,
    Pair,
    PreparedRollout,
    RolloutCall,
    State,
    conv_graphs,
)
from tsengine.backends.cpu import _kernels
from tsengine.backends.cpu.plans import EPILOGUES, plan
from tsengine.backends.memory import require_tensor_memory
from tsengine.backends.passes import Passes, Program, optimize, program_for, wavefront_step
from tsengine.backends.training import TrainCall, TrainResult
from tsengine.layers import Conv1d

# From this many output positions on, one series fills the vector lanes well enough, and needs no
# transposing. Below it, lanes are series and padded taps are skipped.
_LONG_CONV = 8


def instruction_sets() -> list[str]:
    """Those of "avx512", "avx2" and "baseline" that this machine can run, fastest first.

    >>> import tsengine as te
    >>> "baseline" in te.instruction_sets()
    True
    """
    return _kernels.instruction_sets()


class CpuBackend(Backend):
    unrolls = True

    def __init__(self, isa: str, passes: frozenset[str]) -> None:
        self.isa, self.passes = isa, Passes(EPILOGUES, passes)
        self._kernels = _kernels.IsaKernels(isa)

    def windows(self, series: Tensor, size: int, step: int, horizon: int) -> Pair:
        rows, count = series.shape[0], (series.shape[1] - size - horizon) // step + 1
        inputs = series.new_empty(rows, count, size)
        targets = series.new_empty(rows, count, horizon)
        self._kernels.windows(_threads(), series, step, inputs, targets)
        return inputs, targets

    def gather_windows(self, call: GatherCall) -> Pair:
        results = call.empty_results()
        self._kernels.gather_windows(
            _threads(), call.series, call.offsets, call.index, call.center, call.scale, *results
        )
        return results

    def empty_activations(self, batch: Batch, stateful: bool) -> Tensor | None:
        program = optimize(batch.graph, self.passes, True, stateful)
        models = _models(program, batch.weights, batch.model_index)
        size = self._kernels.saved_size(*models, batch.x.shape[0], stateful)
        return batch.x.new_empty(size) if size else None

    def forward_stateful(self, batch: Batch, y: Tensor, final: State) -> None:
        saved, stateful = batch.activations, _any_part(batch.initial, final)
        program = optimize(batch.graph, self.passes, saved is not None, stateful)
        models = _models(program, batch.weights, batch.model_index)
        self._kernels.forward(*models, batch.x, y, batch.initial, final, saved)

    def backward_stateful(
        self, batch: Batch, dy: Tensor | None, dfinal: State, dinitial: State
    ) -> Pair:
        x, weights = batch.x, batch.weights
        saved = None if batch.activations is None else batch.activations.contiguous()
        count, steps, width = x.shape
        dx = x.new_empty(count, batch.dx_steps or steps, width) if batch.x_requires_grad else None
        dweights = weights.new_zeros(*weights.shape)
        program = optimize(batch.graph, self.passes, True, _any_part(dinitial, dfinal))
        models = _models(program, weights, batch.model_index)
        self._kernels.backward(*models, x, dy, batch.initial, dfinal, dx, dweights, dinitial, saved)
        return x.new_empty(0) if dx is None else dx, dweights

    def conv1d(self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None) -> Tensor:
        whole, position = conv_graphs(layer, x.shape[1], x.shape[2])
        y = x.new_empty(x.shape[0], layer.filters, whole.output.steps)
        if whole.output.steps < _LONG_CONV:
            self.forward_stateful(Batch(whole, x.mT, weights, index), y.mT, NO_STATE)
        else:
            models = _models(optimize(position, self.passes), weights, index)
            self._kernels.conv1d(*models, layer.output_stride, layer.pads[0], x, y)
        return y

    def conv1d_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None, dy: Tensor
    ) -> Pair:
        whole, position = conv_graphs(layer, x.shape[1], x.shape[2])
        dx, dweights = x.new_zeros(x.shape), weights.new_zeros(weights.shape)
        if whole.output.steps < _LONG_CONV:
            models, none = _models(optimize(whole, self.passes, True), weights, index), NO_STATE
            self._kernels.backward(*models, x.mT, dy.mT, none, none, dx.mT, dweights, none, None)
        else:
            models = _models(optimize(position, self.passes, True), weights, index)
            self._kernels.conv1d_backward(
                *models, layer.output_stride, layer.pads[0], x, dy, dx, dweights
            )
        return dx, dweights

    def rollout(self, call: RolloutCall) -> Tensor:
        return self.prepare_rollout(call)(call.history, call.weights, None)

    def prepare_rollout(self, call: RolloutCall) -> PreparedRollout:
        program = program_for(call, self.passes)
        step = wavefront_step(call, program, self.passes)
        one_step = None if step is None else plan(step)
        lengths = call.offsets.diff() if call.carry and call.offsets is not None else None
        order = _series_order(call.model_index, lengths)
        kernel = _kernels.Rollout(self._kernels, plan(program), one_step, call, order).run
        size, folds = call.size, program.folds

        def run(history: Tensor, weights: Tensor, out: Tensor | None) -> Tensor:
            out = history.new_empty(*size) if out is None else out
            weights = program.weights(weights, _FOLD_WITH) if folds else _contiguous(weights)
            kernel(_threads(), history, weights, out)
            return out

        return run

    def train(self, call: TrainCall) -> TrainResult:
        program, result = optimize(call.graph, self.passes, True), call.empty_result()
        self._kernels.train(*_models(program, call.weights, None), call, result)
        return result

    def dropout_mask(self, x: Tensor, keep: float, generator: torch.Generator) -> Tensor:
        """`empty_like(x).bernoulli_(keep).div_(keep)`, which draws in the order of memory."""
        mask = torch.empty_like(x)
        self._kernels.dropout_mask(generator, keep, mask.as_strided([mask.numel()], [1]))
        return mask


# Unlike torch's products, this gives the same bits for any number of threads, on any machine.
_FOLD_WITH = CpuBackend("baseline", frozenset({"prune", "merge"})).forward


def _any_part(first: State, second: State) -> bool:
    return not (first[0] is first[1] is second[0] is second[1] is None)


def _models(
    program: Program, weights: Tensor, model_index: Tensor | None
) -> tuple[int, _kernels.GraphPlan, Tensor, Tensor | None, Tensor | None]:
    """The leading arguments of every kernel that runs a graph."""
    return _threads(), plan(program), _contiguous(weights), model_index, _series_order(model_index)


def _series_order(model_index: Tensor | None, lengths: Tensor | None = None) -> Tensor | None:
    """Sorts the series by model, so that a tile broadcasts one model's weights, and then by
    `lengths`, so that no lane waits long for the others."""
    order = None if lengths is None else lengths.argsort(stable=True)
    if model_index is None or model_index.shape[0] == 1:
        return order
    by_model = (model_index if order is None else model_index[order]).argsort(stable=True)
    return by_model if order is None else order[by_model]


def _contiguous(weights: Tensor) -> Tensor:
    if weights.is_contiguous():
        return weights
    require_tensor_memory("a copy of the weights", weights.shape, weights)
    return weights.contiguous()


def _threads() -> int:
    count = torch.get_num_threads()
    if count > 1:
        _give_forks_one_thread()
    return count


@cache
def _give_forks_one_thread() -> None:
    """A fork inherits OpenMP's pool without its threads, and would deadlock waiting for them.
    torch's DataLoader does the same for its own workers."""
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))

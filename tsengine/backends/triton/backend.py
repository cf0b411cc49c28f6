"""Sends each op to its kernel, or beyond the kernels' limits to the layer-by-layer path."""

from copy import copy

import torch
from torch import Tensor

from tsengine.backends.autograd import differentiable
from tsengine.backends.base import Backend, Batch, Pair, RolloutCall, State
from tsengine.backends.passes import Passes, optimize, program_for
from tsengine.backends.reference import training
from tsengine.backends.reference.rollout import roll_out
from tsengine.backends.torch_private import unsafe_view
from tsengine.backends.training import TrainCall, TrainResult
from tsengine.backends.triton.drivers import long_conv
from tsengine.backends.triton.drivers.backward import backward
from tsengine.backends.triton.drivers.forward import forward
from tsengine.backends.triton.drivers.rollout import rollout
from tsengine.backends.triton.drivers.train import train
from tsengine.backends.triton.drivers.windows import gather_windows, windows
from tsengine.backends.triton.layerwise import LayerwiseBackend
from tsengine.backends.triton.limits import (
    EPILOGUES,
    exceeded_limit,
    fits_train_kernel,
    why_not_one_launch,
)
from tsengine.backends.triton.rollout.quantiles import quantiles
from tsengine.layers import Conv1d


class TritonBackend(Backend):
    windows = staticmethod(windows)
    gather_windows = staticmethod(gather_windows)

    def __init__(self, passes: frozenset[str]) -> None:
        self.passes = Passes(EPILOGUES, passes)
        self._layerwise = LayerwiseBackend(self, self.passes)

    def forward_stateful(self, batch: Batch, y: Tensor, final: State) -> None:
        if why_not_one_launch(batch.graph, self.passes):
            return self._layerwise.forward_stateful(batch, y, final)
        forward(batch, self.passes, y, final)

    def backward_stateful(
        self, batch: Batch, dy: Tensor | None, dfinal: State, dinitial: State
    ) -> Pair:
        if why_not_one_launch(batch.graph, self.passes):
            return self._layerwise.backward_stateful(batch, dy, dfinal, dinitial)
        dx = batch.x.new_empty(batch.x.shape)
        return dx, backward(batch, self.passes, dy, dfinal, dx, dinitial)

    def conv1d(self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None) -> Tensor:
        if long_conv.fits(layer, x, self.passes):
            return long_conv.conv1d(layer, x, weights, index, self.passes)
        return self._layerwise.conv1d(layer, x, weights, index)

    def conv1d_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None, dy: Tensor
    ) -> Pair:
        if long_conv.fits(layer, x, self.passes):
            return long_conv.conv1d_backward(layer, x, weights, index, dy, self.passes)
        return self._layerwise.conv1d_backward(layer, x, weights, index, dy)

    def rollout(self, call: RolloutCall) -> Tensor:
        program = program_for(call, self.passes)
        if exceeded_limit(program):  # folding may widen a graph, and streaming lengthens it
            program = optimize(call.graph, self.passes, stateful=call.carry)
        if exceeded_limit(program):
            return roll_out(call, differentiable(self)).clone(memory_format=torch.contiguous_format)
        call = copy(call)
        call.weights = program.weights(call.weights)
        if call.quantiles:
            return quantiles(call, program, call.quantiles)
        return unsafe_view(rollout(call, program), call.size)

    def train(self, call: TrainCall) -> TrainResult:
        if fits_train_kernel(call, self.passes):
            return train(call, optimize(call.graph, self.passes, backward=True))
        return training.train(call, differentiable(self))

"""Sends each op to its kernel, or past the envelope to the layer-by-layer path."""

import torch
from torch import Tensor

from tsengine.backends.base import KernelBackend, Rollout, State
from tsengine.backends.cuda_modes import without_tf32
from tsengine.backends.passes import passes_on
from tsengine.backends.reference import training
from tsengine.backends.reference.rollout import roll_out
from tsengine.backends.torch_private import unsafe_view
from tsengine.backends.training import Trained, Training
from tsengine.backends.triton.drivers import signals
from tsengine.backends.triton.drivers.backward import backward
from tsengine.backends.triton.drivers.batch import Batch
from tsengine.backends.triton.drivers.forward import forward
from tsengine.backends.triton.drivers.quantiles import quantiles
from tsengine.backends.triton.drivers.rollout import rollout
from tsengine.backends.triton.drivers.train import train
from tsengine.backends.triton.drivers.windows import gather_windows, windows
from tsengine.backends.triton.limits import why_not_a_program_per_model, why_not_one_launch
from tsengine.backends.triton.piecewise import Piecewise
from tsengine.layers import Chain, Conv1d


class TritonBackend(KernelBackend):
    windows = staticmethod(windows)
    gather_windows = staticmethod(gather_windows)

    def __init__(self) -> None:
        self._piecewise = Piecewise(self)

    def recur(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        initial: State,
        y: Tensor,
        final: State,
    ) -> None:
        if why_not_one_launch(chain):
            with without_tf32():
                self._piecewise.recur(chain, x, weights, model_index, initial, y, final)
        else:
            forward(Batch(chain, x, weights, model_index), initial, y, final)

    def recur_backward(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        initial: State,
        dy: Tensor | None,
        dfinal: State,
        dinitial: State,
    ) -> tuple[Tensor, Tensor]:
        if why_not_one_launch(chain):
            with without_tf32():
                return self._piecewise.recur_backward(
                    chain, x, weights, model_index, initial, dy, dfinal, dinitial
                )
        dx, batch = x.new_empty(x.shape), Batch(chain, x, weights, model_index)
        return dx, backward(batch, initial, dy, dfinal, dx, dinitial)

    def convolve(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None
    ) -> Tensor:
        if why_not_one_launch(signals.position_chain(layer, x.shape[1])):
            with without_tf32():
                return self._piecewise.convolve(layer, x, weights, model_index)
        return signals.convolve(layer, x, weights, model_index)

    def convolve_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None, dy: Tensor
    ) -> tuple[Tensor, Tensor]:
        if why_not_one_launch(signals.position_chain(layer, x.shape[1])):
            with without_tf32():
                return self._piecewise.convolve_backward(layer, x, weights, model_index, dy)
        return signals.convolve_backward(layer, x, weights, model_index, dy)

    def rollout(self, job: Rollout) -> Tensor:
        if why_not_one_launch(job.chain):
            return roll_out(job, passes_on(self)).clone(memory_format=torch.contiguous_format)
        if job.quantiles:
            return quantiles(job)
        return unsafe_view(rollout(job), job.size)

    def train(self, job: Training) -> Trained:
        if why_not_a_program_per_model(job):
            return training.train(job, passes_on(self))
        return train(job)

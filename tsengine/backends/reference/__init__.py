"""Every op in plain torch: the definition of each, and the oracle for the other backends."""

import torch
from torch import Tensor

from tsengine.backends.base import Rollout
from tsengine.backends.reference.layers import run_chain
from tsengine.backends.reference.rollout import roll_out
from tsengine.backends.reference.series import flatten_series
from tsengine.layers import Chain, Conv1d


class ReferenceBackend:
    def windows(self, series: Tensor, size: int, step: int, horizon: int) -> tuple[Tensor, Tensor]:
        spans = series.unfold(1, size + horizon, step)
        return _copy(spans[..., :size]), _copy(spans[..., size:])

    def gather_windows(
        self,
        series: Tensor,
        offsets: Tensor | None,
        index: Tensor,
        size: int,
        horizon: int,
        center: Tensor | None,
        scale: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        values, offsets = flatten_series(series, offsets)
        which, start = index.unbind(1)
        first, end = offsets[:-1][which], offsets[1:][which]
        if ((which < 0) | (first < 0) | (start < 0) | (start > end - first - size - horizon)).any():
            raise IndexError("a window lies outside its series")
        span = torch.arange(size + horizon, device=series.device)
        spans = values[(first + start)[:, None] + span]
        if center is not None and scale is not None:
            spans = (spans - center[which, None]) / scale[which, None]
        return _copy(spans[:, :size]), _copy(spans[:, size:])

    def forward(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        state: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        y, final = run_chain(chain, x, _rows(weights, model_index), state)
        return _copy(y.reshape(chain.output_size(len(x)))), None if state is None else final

    def backward(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        dy: Tensor,
        state: Tensor | None = None,
        dfinal: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        # An op runs with autograd switched off beneath it; leaving inference mode switches it on.
        with torch.inference_mode(False), torch.enable_grad():
            zeros = x.new_zeros(len(x), chain.state_size)
            leaves = [
                tensor.detach().clone().requires_grad_()
                for tensor in (x, weights, zeros if state is None else state)
            ]
            index = None if model_index is None else model_index.clone()
            y, final = run_chain(chain, leaves[0], _rows(leaves[1], index), leaves[2])
            pulls = (dy.reshape(y.shape), zeros if dfinal is None else dfinal)
            gradients = torch.autograd.grad((y, final), leaves, pulls, materialize_grads=True)
        dx, dweights, dstate = map(_copy, gradients)
        return dx, dweights, None if state is None else dstate

    def convolve(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None
    ) -> Tensor:
        chain = Chain(x.shape[2], x.shape[1], [layer])
        return _copy(self.forward(chain, x.mT, weights, model_index)[0].mT)

    def convolve_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None, dy: Tensor
    ) -> tuple[Tensor, Tensor]:
        chain = Chain(x.shape[2], x.shape[1], [layer])
        dx, dweights, _ = self.backward(chain, x.mT, weights, model_index, dy.mT)
        return _copy(dx.mT), dweights

    def rollout(self, job: Rollout) -> Tensor:
        return _copy(roll_out(job).reshape(job.size))


def _rows(weights: Tensor, model_index: Tensor | None) -> Tensor:
    return weights if model_index is None else weights[model_index]


def _copy(tensor: Tensor) -> Tensor:
    """An op's result is contiguous, and shares no memory with its arguments."""
    return tensor.clone(memory_format=torch.contiguous_format)

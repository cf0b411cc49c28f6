"""Every op in plain torch: the definition of each, and the oracle for the other backends."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tsengine.backends.base import Rollout, State
from tsengine.backends.passes import autograd_on
from tsengine.backends.reference.layers import run_chain
from tsengine.backends.reference.rollout import roll_out
from tsengine.backends.reference.series import flatten_series
from tsengine.backends.reference.training import train
from tsengine.backends.training import Trained, Training
from tsengine.layers import Chain, Conv1d


class ReferenceBackend:
    def run(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        state: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output and the final state. Forward and backward ops all go through it."""
        return run_chain(chain, x, _rows(weights, model_index), state)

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
        self, chain: Chain, x: Tensor, weights: Tensor, model_index: Tensor | None
    ) -> Tensor:
        y = self.run(chain, x, weights, model_index)[0]
        return _copy(y.reshape(chain.output_size(len(x))))

    def backward(
        self, chain: Chain, x: Tensor, weights: Tensor, model_index: Tensor | None, dy: Tensor
    ) -> tuple[Tensor, Tensor]:
        zeros = x.new_zeros(len(x), chain.state_size)
        return _gradients(self, chain, (x, weights, zeros), model_index, dy, zeros)[:2]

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
        result, state = self.run(chain, x, weights, model_index, _join(chain, initial, x))
        y.copy_(result)
        _fill(final, state)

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
        inputs = (x, weights, _join(chain, initial, x))
        dy = x.new_zeros(chain.output_size(len(x))) if dy is None else dy
        pull = _join(chain, dfinal, x)
        dx, dweights, dstate = _gradients(self, chain, inputs, model_index, dy, pull)
        _fill(dinitial, dstate)
        return dx, dweights

    def convolve(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None
    ) -> Tensor:
        chain = Chain(x.shape[2], x.shape[1], [layer])
        return _copy(self.forward(chain, x.mT, weights, model_index).mT)

    def convolve_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None, dy: Tensor
    ) -> tuple[Tensor, Tensor]:
        chain = Chain(x.shape[2], x.shape[1], [layer])
        dx, dweights = self.backward(chain, x.mT, weights, model_index, dy.mT)
        return _copy(dx.mT), dweights

    def rollout(self, job: Rollout) -> Tensor:
        return _copy(roll_out(job, _pass))

    def train(self, job: Training) -> Trained:
        return train(job, _pass)


def _pass(
    chain: Chain, x: Tensor, weights: Tensor, model_index: Tensor | None, state: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    y, final = run_chain(chain, x, _rows(weights, model_index), state)
    return y, None if state is None else final


def _gradients(
    backend: ReferenceBackend,
    chain: Chain,
    inputs: tuple[Tensor, Tensor, Tensor],
    model_index: Tensor | None,
    dy: Tensor,
    dfinal: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of `inputs`: x, the weights and the initial state."""
    with autograd_on():
        x, weights, state = leaves = [tensor.detach().clone().requires_grad_() for tensor in inputs]
        index = None if model_index is None else model_index.clone()
        y, final = backend.run(chain, x, weights, index, state)
        pulls = (dy.reshape(y.shape), dfinal)
        dx, dweights, dstate = torch.autograd.grad(
            (y, final), leaves, pulls, materialize_grads=True
        )
    return _copy(dx), _copy(dweights), dstate


def _parts(state: State, joined: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each part that `state` has, with the view of [N, state size] that it stands for."""
    for position, part in enumerate(state):
        if part is not None:
            layers, _, units = part.shape
            yield part, joined.unflatten(1, (layers, -1, units))[:, :, position].transpose(0, 1)


def _join(chain: Chain, state: State, x: Tensor) -> Tensor:
    joined = x.new_zeros(len(x), chain.state_size)
    for part, view in _parts(state, joined):
        view.copy_(part)
    return joined


def _fill(state: State, joined: Tensor) -> None:
    for part, view in _parts(state, joined):
        part.copy_(view)


def _rows(weights: Tensor, model_index: Tensor | None) -> Tensor:
    return weights if model_index is None else weights[model_index]


def _copy(tensor: Tensor) -> Tensor:
    """An op's result is contiguous, and shares no memory with its arguments."""
    return tensor.clone(memory_format=torch.contiguous_format)

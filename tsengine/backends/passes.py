"""A backend's forward and backward kernels as one differentiable pass through a chain.

With it, the reference's loops run on any backend's kernels, one call for each step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tsengine.backends.base import Backend, Pass
from tsengine.layers import Chain


@contextmanager
def autograd_on() -> Iterator[None]:
    """An op runs with autograd switched off beneath it; leaving inference mode switches it on."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def passes_on(backend: Backend) -> Pass:
    def run(
        chain: Chain, x: Tensor, weights: Tensor, model_index: Tensor | None, state: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if state is None:
            return _FromZero.apply(x, weights, model_index, chain, backend), None
        results: tuple[Tensor, Tensor]
        results = _FromState.apply(x, weights, state, model_index, chain, backend)
        return results

    return run


class _FromZero(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weights: Tensor, index: Tensor | None, chain: Chain, backend: Backend
    ) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.others = index, chain, backend
        return backend.forward(chain, x, weights, index).view(len(x), *chain.output[:2])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights), (index, chain, backend) = ctx.saved_tensors, ctx.others
        dy = dy.reshape(chain.output_size(len(x)))
        return *backend.backward(chain, x, weights, index, dy), None, None, None


class _FromState(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: Tensor,
        state: Tensor,
        index: Tensor | None,
        chain: Chain,
        backend: Backend,
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, weights, state)
        ctx.others = index, chain, backend
        y, final = x.new_empty(len(x), *chain.output[:2]), state.new_empty(state.shape)
        backend.recur(chain, x, weights, index, (state[None], None), y, (final[None], None))
        return y, final

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dfinal: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights, state), (index, chain, backend) = ctx.saved_tensors, ctx.others
        dstate = state.new_empty(state.shape)
        initial, pull, result = ((part[None], None) for part in (state, dfinal, dstate))
        dx, dweights = backend.recur_backward(chain, x, weights, index, initial, dy, pull, result)
        return dx, dweights, dstate, None, None, None

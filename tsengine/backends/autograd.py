"""A backend's forward and backward kernels as one differentiable function.

With it, the reference's rollout and training loops run on any backend, one call for each step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tsengine.backends.base import NO_STATE, Backend, Batch, ForwardFunction, State


@contextmanager
def enable_autograd() -> Iterator[None]:
    """An op's kernel runs with autograd switched off. Leaving inference mode switches it on."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def differentiable(backend: Backend) -> ForwardFunction:
    return partial(_GraphFunction.apply, backend)


def _as_state(state: Tensor | None) -> State:
    return NO_STATE if state is None else (state[None], None)


class _GraphFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: Backend, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        graph, x, weights, model_index, state = arguments
        ctx.save_for_backward(x, weights, state)
        ctx.others = backend, graph, model_index
        y = x.new_empty(len(x), *graph.output[:2])
        final = None if state is None else state.new_empty(state.shape)
        batch = Batch(graph, x, weights, model_index, _as_state(state))
        backend.forward_stateful(batch, y, _as_state(final))
        return y, final

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dfinal: Tensor | None) -> tuple[Tensor | None, ...]:
        (x, weights, state), (backend, graph, model_index) = ctx.saved_tensors, ctx.others
        dstate = None if state is None else state.new_empty(state.shape)
        batch = Batch(graph, x, weights, model_index, _as_state(state))
        dx, dweights = backend.backward_stateful(batch, dy, _as_state(dfinal), _as_state(dstate))
        return None, None, dx, dweights, None, dstate

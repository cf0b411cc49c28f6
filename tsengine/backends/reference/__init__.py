"""Every op in plain torch: the definition of each, and the oracle for the other backends."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tsengine.backends.autograd import enable_autograd
from tsengine.backends.base import Backend, Batch, GatherCall, Pair, RolloutCall, State, conv_graphs
from tsengine.backends.reference.forward import run_graph
from tsengine.backends.reference.indexing import flatten_series
from tsengine.backends.reference.rollout import roll_out
from tsengine.backends.reference.training import train
from tsengine.backends.training import TrainCall, TrainResult
from tsengine.layers import Conv1d, Graph


class ReferenceBackend(Backend):
    def run(self, batch: Batch, state: Tensor) -> Pair:
        """The output and the final state. The forward and backward ops both call it."""
        return run_graph(batch.graph, batch.x, _rows(batch.weights, batch.model_index), state)

    def windows(self, series: Tensor, size: int, step: int, horizon: int) -> Pair:
        spans = series.unfold(1, size + horizon, step)
        return _copy(spans[..., :size]), _copy(spans[..., size:])

    def gather_windows(self, call: GatherCall) -> Pair:
        values, offsets = flatten_series(call.series, call.offsets)
        (which, start), span = call.index.unbind(1), call.size + call.horizon
        first, end = offsets[:-1][which], offsets[1:][which]
        if ((which < 0) | (first < 0) | (start < 0) | (start > end - first - span)).any():
            raise IndexError("a window lies outside its series")
        spans = values[(first + start)[:, None] + torch.arange(span, device=values.device)]
        if call.center is not None and call.scale is not None:
            spans = (spans - call.center[which, None]) / call.scale[which, None]
        return _copy(spans[:, : call.size]), _copy(spans[:, call.size :])

    def forward_stateful(self, batch: Batch, y: Tensor, final: State) -> None:
        result, state = self.run(batch, _join(batch, batch.initial))
        y.copy_(result.reshape(y.shape))
        _fill(final, state)

    def backward_stateful(
        self, batch: Batch, dy: Tensor | None, dfinal: State, dinitial: State
    ) -> Pair:
        inputs = (batch.x, batch.weights, _join(batch, batch.initial))
        with enable_autograd():
            x, weights, state = leaves = [t.detach().clone().requires_grad_() for t in inputs]
            index = None if batch.model_index is None else batch.model_index.clone()
            y, final = self.run(Batch(batch.graph, x, weights, index), state)
            dy = torch.zeros_like(y) if dy is None else dy.reshape(y.shape)
            outputs = (y.clone().requires_grad_(), final)  # the output may be a constant
            dx, dweights, dstate = torch.autograd.grad(
                outputs, leaves, (dy, _join(batch, dfinal)), materialize_grads=True
            )
        _fill(dinitial, dstate)
        return _copy(dx), _copy(dweights)

    def conv1d(self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None) -> Tensor:
        graph, _ = conv_graphs(layer, x.shape[1], x.shape[2])
        return _copy(self.forward(Batch(graph, x.mT, weights, index)).mT)

    def conv1d_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None, dy: Tensor
    ) -> Pair:
        graph, _ = conv_graphs(layer, x.shape[1], x.shape[2])
        dx, dweights = self.backward(Batch(graph, x.mT, weights, index), dy.mT)
        return _copy(dx.mT), dweights

    def rollout(self, call: RolloutCall) -> Tensor:
        return _copy(roll_out(call, _forward))

    def train(self, call: TrainCall) -> TrainResult:
        return train(call, _forward)


def _forward(
    graph: Graph, x: Tensor, weights: Tensor, model_index: Tensor | None, state: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    y, final = run_graph(graph, x, _rows(weights, model_index), state)
    return y, None if state is None else final


def _parts(state: State, joined: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each part that `state` has, with the view of [N, state size] that holds it."""
    for position, part in enumerate(state):
        if part is not None:
            layers, _, units = part.shape
            yield part, joined.unflatten(1, (layers, -1, units))[:, :, position].transpose(0, 1)


def _join(batch: Batch, state: State) -> Tensor:
    joined = batch.x.new_zeros(len(batch.x), batch.graph.state_size)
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

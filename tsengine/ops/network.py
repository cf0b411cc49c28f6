"""A whole network, forward and backward. `spec` is an architecture's JSON form."""

from typing import Any

from torch import Tensor

from tsengine.backends.base import Batch, Pair
from tsengine.layers.architecture import parse
from tsengine.ops import checks
from tsengine.ops.library import define
from tsengine.ops.tape import Tape, backward_backend, forward_backend


def _check(x: Tensor, weights: Tensor, spec: str, model_index: Tensor | None = None) -> Batch:
    graph = parse(spec).graph
    checks.check_weights(weights, graph.parameter_count, "x", x)
    checks.check_shape("x", x, "batch", graph.input.steps, graph.input.width)
    checks.check_model_index(model_index, weights.shape[0], x.shape[0], x)
    return Batch(graph, x, weights, model_index)


def _forward(x: Tensor, *arguments: Any, tape: Tape | None = None) -> Tensor:
    batch = _check(x, *arguments)
    checks.check_memory("the output", batch.graph.output_size(x.shape[0]), x)
    batch.model_index = checks.checked_model_index(batch.model_index, batch.weights)
    return forward_backend(batch, tape).forward(batch)


def _backward(dy: Tensor, x: Tensor, *arguments: Any, tape: Tape | None = None) -> Pair:
    batch = _check(x, *arguments)
    checks.check_gradient("dy", dy, batch.graph.output_size(x.shape[0]), x)
    checks.check_gradient_memory(x=x, weights=batch.weights)
    batch.model_index = checks.checked_model_index(batch.model_index, batch.weights)
    return backward_backend(batch, tape).backward(batch, dy)


def _gradients(inputs: list[Any], dy: Tensor, tape: Tape | None = None) -> Any:
    return _backward(dy, *inputs, tape=tape) if tape else backward(dy, *inputs)


_ARGUMENTS = "Tensor x, Tensor weights, str spec, Tensor? model_index=None"
backward = define(
    f"backward(Tensor dy, {_ARGUMENTS}) -> (Tensor, Tensor)",
    _backward,
    lambda dy, x, weights, *_: (x.new_empty(x.shape), weights.new_empty(weights.shape)),
)
forward = define(
    f"forward({_ARGUMENTS}) -> Tensor",
    _forward,
    lambda x, *arguments: x.new_empty(_check(x, *arguments).graph.output_size(x.shape[0])),
    _gradients,
    taped=True,
    twice=True,
)

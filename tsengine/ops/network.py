"""A whole network, forward and backward. `spec` is an architecture's JSON form."""

from torch import Tensor

from tsengine.backends import backend_for
from tsengine.layers import Chain
from tsengine.layers.architecture import parse
from tsengine.ops import checks
from tsengine.ops.library import define


def _check(x: Tensor, weights: Tensor, spec: str, model_index: Tensor | None) -> Chain:
    chain = parse(spec).chain
    checks.check_weights(weights, chain.parameter_count, "x", x)
    checks.check_shape("x", x, "batch", chain.input.steps, chain.input.width)
    checks.check_model_index(model_index, weights, x.shape[0])
    return chain


def _forward(x: Tensor, weights: Tensor, spec: str, model_index: Tensor | None = None) -> Tensor:
    chain = _check(x, weights, spec, model_index)
    checks.check_memory("the output", chain.output_size(x.shape[0]), x)
    model_index = checks.checked_models(model_index, weights)
    return backend_for(x).forward(chain, x, weights, model_index)


def _fake_forward(
    x: Tensor, weights: Tensor, spec: str, model_index: Tensor | None = None
) -> Tensor:
    return x.new_empty(_check(x, weights, spec, model_index).output_size(x.shape[0]))


def _backward(
    dy: Tensor, x: Tensor, weights: Tensor, spec: str, model_index: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    chain = _check(x, weights, spec, model_index)
    checks.check_gradient("dy", dy, chain.output_size(x.shape[0]), x)
    checks.check_gradient_memory(x=x, weights=weights)
    model_index = checks.checked_models(model_index, weights)
    return backend_for(x).backward(chain, x, weights, model_index, dy)


def _fake_backward(
    dy: Tensor, x: Tensor, weights: Tensor, *options: object
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weights.new_empty(weights.shape)


backward = define(
    "backward(Tensor dy, Tensor x, Tensor weights, str spec, Tensor? model_index=None) "
    "-> (Tensor, Tensor)",
    _backward,
    _fake_backward,
)
forward = define(
    "forward(Tensor x, Tensor weights, str spec, Tensor? model_index=None) -> Tensor",
    _forward,
    _fake_forward,
    lambda inputs, dy: backward(dy, *inputs),
)

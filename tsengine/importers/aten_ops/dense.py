from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.traced_value import TracedValue
from tsengine.layers import Dense


def linear(x: TracedValue, weight: Tensor, bias: Tensor | None = None) -> TracedValue:
    if weight.dim() != 2:
        raise UnsupportedModel(f"its weight must be a matrix, got shape {list(weight.shape)}")
    units, inputs = weight.shape
    if inputs != x.shape.width:
        x = x.infer_flatten()
    row = x.index[..., :1] // inputs
    if inputs != x.shape.width or not x.index.equal(row * inputs + x.arange(inputs)):
        raise UnsupportedModel(
            f"its {inputs} inputs are neither all {x.shape.width} channels of one step nor a whole "
            "sequence, in order"
        )
    y = x.then(Dense(units, bias=bias is not None), weight=weight, bias=bias)
    return y.reindex(row * units + x.arange(units))


def matmul(x: TracedValue, other: Tensor) -> TracedValue:
    if other.dim() > 1:
        return linear(x, other.mT)
    y = linear(x, other[None])
    return y.reindex(y.index[..., 0])

from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.handlers.registry import reads
from tsengine.importers.traced_value import TracedValue, WeightedLayer
from tsengine.layers import Dense


@reads("linear")
def linear(x: TracedValue, weight: Tensor, bias: Tensor | None = None) -> TracedValue:
    if weight.dim() != 2:
        raise UnsupportedModel(f"its weight must be a matrix, got shape {list(weight.shape)}")
    units, inputs = weight.shape
    if inputs != x.shape.width:
        x = x.flattened()
    row = x.index[..., :1] // inputs
    if inputs != x.shape.width or not x.index.equal(row * inputs + x.count(inputs)):
        raise UnsupportedModel(
            f"its {inputs} inputs are neither all {x.shape.width} channels of one step nor a whole "
            "sequence, in order"
        )
    weights = {"weight": weight} | ({} if bias is None else {"bias": bias})
    layer = Dense(units, bias=bias is not None)
    return x.then(WeightedLayer(layer, weights)).at(row * units + x.count(units))


@reads("matmul", "mm", "mv")
def matmul(x: TracedValue, other: Tensor) -> TracedValue:
    if other.dim() > 1:
        return linear(x, other.mT)
    y = linear(x, other[None])
    return y.at(y.index[..., 0])

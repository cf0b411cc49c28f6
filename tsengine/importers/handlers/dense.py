from torch import Tensor

from tsengine.importers.flow import Filled, Flow
from tsengine.importers.handlers.table import reads
from tsengine.importers.refusal import UnsupportedModel
from tsengine.layers import Dense


@reads("linear")
def linear(x: Flow, weight: Tensor, bias: Tensor | None = None) -> Flow:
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
    return x.then(Filled(layer, weights)).at(row * units + x.count(units))


@reads("matmul", "mm", "mv")
def matmul(x: Flow, other: Tensor) -> Flow:
    if other.dim() > 1:
        return linear(x, other.mT)
    y = linear(x, other[None])
    return y.at(y.index[..., 0])

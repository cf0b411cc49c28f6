from typing import TYPE_CHECKING

from tsengine.layers.activate import activated
from tsengine.layers.base import Layer, layer
from tsengine.layers.constants import Constant
from tsengine.layers.elementwise import combine

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder

_SHIFT = 2.0**120  # a fraction times this fits float32, and is whole but for less than 1e-36


@layer
class Detach(Layer):
    """Its input, without a gradient, as `Tensor.detach`. An infinity becomes NaN.

    >>> x = torch.tensor([[1.5, -0.25]], requires_grad=True)
    >>> y = te.Network(2, [Detach()])(x)
    >>> y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()
    ([[[1.5], [-0.25]]], [[0.0, 0.0]])
    """

    per_step = True

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        """Truncation has no gradient, and keeps both the whole part and the shifted fraction."""
        (x,) = sources
        whole, shift = activated(graph, x, "trunc"), graph.add(Constant(_SHIFT))
        shifted = combine(graph, "multiply", combine(graph, "subtract", x, whole), shift)
        fraction = combine(graph, "divide", activated(graph, shifted, "trunc"), shift)
        return combine(graph, "add", whole, fraction)

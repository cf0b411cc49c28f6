from typing import TYPE_CHECKING

from tsengine.layers.activate import ACTIVATIONS, Activation, activated
from tsengine.layers.base import Layer, Parameters, Shape, Shapes, layer, weight_and_bias
from tsengine.layers.limits import MAX_WIDTH

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder


@layer
class Dense(Layer):
    """`activation(x @ weight.T + bias)` on each step: [batch, ..., width] -> [batch, ..., units].

    >>> te.Network(7, [Dense(4, "relu")])(torch.zeros(32, 7, 1)).shape
    torch.Size([32, 7, 4])
    """

    units: int
    activation: Activation = None
    bias: bool = True

    per_step = True

    def check_options(self) -> None:
        self._check_int("units", 1, MAX_WIDTH)
        self._check_choice("activation", ACTIVATIONS)
        self._check_choice("bias", (True, False))

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        linear = graph.add(Dense(self.units, bias=self.bias), *sources)
        return activated(graph, linear, self.activation)

    def output(self, inputs: Shapes) -> Shape:
        return inputs[0]._replace(width=self.units)

    def parameters(self, inputs: Shapes) -> Parameters:
        return weight_and_bias((self.units, inputs[0].width), self.bias)

    def multiply_adds(self, inputs: Shapes) -> int:
        return inputs[0].size * self.units

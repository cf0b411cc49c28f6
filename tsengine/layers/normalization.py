"""Layer normalisation and softmax, as compositions."""

from typing import TYPE_CHECKING

from tsengine.errors import InputError
from tsengine.layers.activate import activated
from tsengine.layers.base import AXES, AlongAxis, Axis, Layer, ParameterSpec, layer
from tsengine.layers.constants import Constant, Weight
from tsengine.layers.elementwise import combine
from tsengine.layers.reductions import Reduce

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder


@layer
class LayerNorm(Layer):
    """As `torch.nn.LayerNorm` over the width of each step, with a learned `weight` and `bias`.

    >>> te.Network(1, [LayerNorm(epsilon=0)], channels=2)(torch.tensor([[1.0, 5.0]])).tolist()
    [[[-1.0, 1.0]]]
    """

    epsilon: float = 1e-5
    weight: bool = True
    bias: bool = True

    per_step = True

    def check_options(self) -> None:
        if isinstance(self.epsilon, int) and self.epsilon > 1:  # torch's first argument
            raise InputError(f"LayerNorm takes its width from its input: leave out {self.epsilon}")
        self._check_number("epsilon", low=0)
        self._check_choice("weight", (True, False))
        self._check_choice("bias", (True, False))

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        (x,) = sources
        centered = combine(graph, "subtract", x, graph.add(Reduce("mean", "width"), x))
        variance = graph.add(Reduce("mean_square", "width"), centered)
        variance = combine(graph, "add", variance, graph.add(Constant(self.epsilon)))
        inverse = activated(graph, activated(graph, variance, "sqrt"), "reciprocal")
        y, width = combine(graph, "multiply", centered, inverse), graph.shape(x).width

        def learned(name: str, value: float) -> int:
            block = graph.parameter(name, ParameterSpec((width,), init_value=value))
            return graph.add(Weight(width), weight=block)

        y = combine(graph, "multiply", y, learned("weight", 1.0)) if self.weight else y
        return combine(graph, "add", y, learned("bias", 0.0)) if self.bias else y


@layer
class Softmax(AlongAxis):
    """Along the "width" of each step, or along "time".

    >>> te.Network(2, [Softmax("time")])(torch.tensor([[3.0, 3.0]])).tolist()
    [[[0.5], [0.5]]]
    """

    axis: Axis = "width"

    def check_options(self) -> None:
        self._check_choice("axis", AXES)

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        (x,) = sources
        shifted = combine(graph, "subtract", x, graph.add(Reduce("max", self.axis), x))
        powers = activated(graph, shifted, "exp")
        total = graph.add(Reduce("sum", self.axis), powers)
        return combine(graph, "multiply", powers, activated(graph, total, "reciprocal"))

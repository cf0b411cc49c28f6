from typing import TYPE_CHECKING, Literal, get_args

from tsengine.layers.base import Layer, layer

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder

Activation = Literal[
    "relu", "tanh", "sigmoid", "leaky_relu", "gelu", "gelu_tanh", "silu", "elu", "selu", "softplus",
    None,
]  # fmt: skip
Function = Literal["abs", "square", "sqrt", "reciprocal", "exp", "log", "sin", "cos", "trunc"]
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)
FUNCTIONS: tuple[Function, ...] = get_args(Function)
LEAKY_RELU_SLOPE = 0.01  # the slope of "leaky_relu" below zero, as in torch


@layer
class Activate(Layer):
    """An activation or another function of each value, as torch defines it.

    `slope` is the negative slope of "leaky_relu" (0.01 by default), or the alpha of "elu" (1).

    >>> te.Network(2, [Activate("relu")])(torch.tensor([[-1.0, 2.0]])).tolist()
    [[[0.0], [2.0]]]
    """

    activation: Activation | Function
    slope: float | None = None

    per_step = True

    def check_options(self) -> None:
        self._check_choice("activation", (*filter(None, ACTIVATIONS), *FUNCTIONS))
        if self.slope is None:
            self._set("slope", default_slope(self.activation))
        self._check_number("slope")


def default_slope(activation: str | None) -> float:
    return 1.0 if activation == "elu" else LEAKY_RELU_SLOPE


def activated(graph: "GraphBuilder", x: int, activation: Activation | Function) -> int:
    return graph.add(Activate(activation), x) if activation else x

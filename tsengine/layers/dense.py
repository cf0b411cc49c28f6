from dataclasses import dataclass

from tsengine.layers.base import (
    ACTIVATIONS,
    Activation,
    Layer,
    ParameterSpec,
    Shape,
    weight_and_bias,
)
from tsengine.layers.limits import MAX_WIDTH


@dataclass(frozen=True)
class Dense(Layer):
    """`activation(x @ weight.T + bias)` on each step: [batch, ..., width] -> [batch, ..., units].

    >>> te.Network(7, [Dense(4, "relu")])(torch.zeros(32, 7, 1)).shape
    torch.Size([32, 7, 4])
    """

    units: int
    activation: Activation = None
    bias: bool = True

    per_step = True

    def __post_init__(self) -> None:
        self._check_int("units", 1, MAX_WIDTH)
        self._check_choice("activation", ACTIVATIONS)
        self._check_choice("bias", (True, False))

    def output(self, x: Shape, window: Shape) -> Shape:
        return x._replace(width=self.units)

    def parameters(self, x: Shape, window: Shape) -> dict[str, ParameterSpec]:
        return weight_and_bias((self.units, x.width), self.bias)

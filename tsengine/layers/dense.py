from dataclasses import dataclass

from tsengine.layers.base import ACTIVATIONS, Activation, Layer, Parameter, Shape, weight_and_bias
from tsengine.layers.limits import MAX_WIDTH


@dataclass(frozen=True)
class Dense(Layer):
    """`activation(x @ weight.T + bias)`, on every step if `x` still has its time axis."""

    units: int
    activation: Activation = None
    bias: bool = True

    per_step = True

    def __post_init__(self) -> None:
        self._whole("units", 1, MAX_WIDTH)
        self._one_of("activation", ACTIVATIONS)
        self._one_of("bias", (True, False))

    def output(self, x: Shape, window: Shape) -> Shape:
        return x._replace(width=self.units)

    def parameters(self, x: Shape, window: Shape) -> dict[str, Parameter]:
        return weight_and_bias((self.units, x.width), self.bias)

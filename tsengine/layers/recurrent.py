"""Recurrent layers, with torch's equations and weight order. List several to stack them."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tsengine.layers.base import Layer, Parameter, Shape
from tsengine.layers.limits import MAX_WIDTH


@dataclass(frozen=True)
class Recurrent(Layer):
    """`biases` is 2 as in torch, 1 (on the input side alone) as in Keras, or 0."""

    units: int
    biases: int = field(default=2, kw_only=True)

    gates: ClassVar[int] = 1
    needs_time = True

    def __post_init__(self) -> None:
        self._whole("units", 1, MAX_WIDTH)
        self._whole("biases", 0, 2)

    @property
    def state_size(self) -> int:
        return self.units

    def output(self, x: Shape, window: Shape) -> Shape:
        return x._replace(width=self.units)

    def parameters(self, x: Shape, window: Shape) -> dict[str, Parameter]:
        rows = self.gates * self.units
        shapes: dict[str, tuple[int, ...]]
        shapes = {"weight_ih": (rows, x.width), "weight_hh": (rows, self.units)}
        shapes |= dict.fromkeys(("bias_ih", "bias_hh")[: self.biases], (rows,))
        return {name: Parameter(shape, 1 / math.sqrt(self.units)) for name, shape in shapes.items()}


@dataclass(frozen=True)
class RNN(Recurrent):
    """An Elman layer, as `torch.nn.RNN`."""

    activation: Literal["tanh", "relu"] = "tanh"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._one_of("activation", ("tanh", "relu"))


@dataclass(frozen=True)
class GRU(Recurrent):
    """As `torch.nn.GRU`: the gates are reset, update, new."""

    gates = 3


@dataclass(frozen=True)
class LSTM(Recurrent):
    """As `torch.nn.LSTM`: the gates are input, forget, cell, output. Its state is h, then c."""

    gates = 4

    @property
    def state_size(self) -> int:
        return 2 * self.units

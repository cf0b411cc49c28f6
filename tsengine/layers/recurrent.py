"""Recurrent layers, with torch's equations and weight order. List several to stack them."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tsengine.layers.base import Layer, ParameterSpec, Shape
from tsengine.layers.limits import MAX_WIDTH


@dataclass(frozen=True)
class Recurrent(Layer):
    units: int
    biases: int = field(default=2, kw_only=True)

    gates: ClassVar[int] = 1
    needs_time = True

    def __post_init__(self) -> None:
        self._check_int("units", 1, MAX_WIDTH)
        self._check_int("biases", 0, 2)

    @property
    def state_size(self) -> int:
        return self.units

    def output(self, x: Shape, window: Shape) -> Shape:
        return x._replace(width=self.units)

    def parameters(self, x: Shape, window: Shape) -> dict[str, ParameterSpec]:
        rows = self.gates * self.units
        shapes: dict[str, tuple[int, ...]]
        shapes = {"weight_ih": (rows, x.width), "weight_hh": (rows, self.units)}
        shapes |= dict.fromkeys(("bias_ih", "bias_hh")[: self.biases], (rows,))
        bound = 1 / math.sqrt(self.units)
        return {name: ParameterSpec(shape, bound) for name, shape in shapes.items()}


@dataclass(frozen=True)
class RNN(Recurrent):
    """An Elman layer, as `torch.nn.RNN`: [batch, steps, width] -> [batch, steps, units].

    `biases` is 2 as in torch, 1 (only `bias_ih`) as in Keras, or 0.

    >>> te.Network(7, [RNN(8, "relu")])(torch.zeros(32, 7, 1)).shape
    torch.Size([32, 7, 8])
    """

    activation: Literal["tanh", "relu"] = "tanh"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("activation", ("tanh", "relu"))


class GRU(Recurrent):
    """As `torch.nn.GRU`, with gates reset, update, new. Shapes and `biases` are as for `RNN`."""

    gates = 3


class LSTM(Recurrent):
    """As `torch.nn.LSTM`, with gates input, forget, cell, output. Otherwise as `RNN`."""

    gates = 4

    @property
    def state_size(self) -> int:
        return 2 * self.units  # h, then c

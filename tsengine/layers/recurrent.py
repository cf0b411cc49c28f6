"""Recurrent layers, with torch's equations and weight order. List several to stack them."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tsengine.errors import InputError
from tsengine.layers.base import (
    OPTIONAL,
    Layer,
    Parameters,
    ParameterSpec,
    Restriction,
    Shape,
    Shapes,
    layer,
)
from tsengine.layers.limits import MAX_WIDTH

CellActivation = Literal["tanh", "relu"]


@dataclass(frozen=True, repr=False)
class Recurrent(Layer):
    """Further `inputs` are its initial state: h, and an LSTM's c. Without them it is zero."""

    units: int
    biases: int = field(default=2, kw_only=True)
    return_sequences: bool = field(default=True, kw_only=True, metadata=OPTIONAL)

    gates: ClassVar[int] = 1
    arity = (1, 2)
    needs_time = True

    def check_options(self) -> None:
        self._check_int("units", 1, MAX_WIDTH)
        self._check_int("biases", 0, 2)
        self._check_choice("activation", ("tanh", "relu"))
        self._check_choice("return_sequences", (True, False))

    @property
    def needs_window(self) -> bool:
        return isinstance(self.inputs, tuple) and len(self.inputs) > 1

    @property
    def state_size(self) -> int:
        return self.units

    def output(self, inputs: Shapes) -> Shape:
        x, *state = inputs
        for part in state:
            if part[:2] != (1, self.units):
                raise InputError(f"the initial state of {self} must be [{self.units}], got {part}")
        return Shape(x.steps, self.units) if self.return_sequences else Shape(1, self.units, True)

    def parameters(self, inputs: Shapes) -> Parameters:
        rows = self.gates * self.units
        shapes: dict[str, tuple[int, ...]]
        shapes = {"weight_ih": (rows, inputs[0].width), "weight_hh": (rows, self.units)}
        shapes |= dict.fromkeys(("bias_ih", "bias_hh")[: self.biases], (rows,))
        bound = 1 / math.sqrt(self.units)
        return {name: ParameterSpec(shape, bound) for name, shape in shapes.items()}

    def multiply_adds(self, inputs: Shapes) -> int:
        x, from_zero = inputs[0], len(inputs) == 1
        return self.gates * self.units * (x.size + self.units * (x.steps - from_zero))

    def restrict(self, steps: range, inputs: Shapes) -> Restriction:
        whole = super().restrict(steps, inputs)
        if not self.return_sequences:
            return whole
        read = range(steps[-1] + 1)
        shorter = self.with_options(return_sequences=len(steps) > 1)
        return Restriction(shorter, (read, *whole.needs[1:]), read if len(steps) > 1 else steps)


@layer
class RNN(Recurrent):
    """An Elman layer, as `torch.nn.RNN`: [batch, steps, width] -> [batch, steps, units].

    `biases` is 2 as in torch, 1 (only `bias_ih`) as in Keras, or 0. Without `return_sequences`
    it gives the last step alone. A second input is the initial state.

    >>> te.Network(7, [RNN(8, "relu")])(torch.zeros(32, 7, 1)).shape
    torch.Size([32, 7, 8])
    """

    activation: CellActivation = "tanh"


@layer
class GRU(Recurrent):
    """As `torch.nn.GRU`, with gates reset, update, new. Otherwise as `RNN`.

    `activation` takes the place of tanh, as in Keras.
    """

    activation: CellActivation = field(default="tanh", kw_only=True, metadata=OPTIONAL)

    gates = 3


@layer
class LSTM(Recurrent):
    """As `torch.nn.LSTM`, with gates input, forget, cell, output. Otherwise as `GRU`.

    An initial state is two inputs, h and c. With `return_cell` the output has one more step,
    which holds the final c.
    """

    activation: CellActivation = field(default="tanh", kw_only=True, metadata=OPTIONAL)
    return_cell: bool = field(default=False, kw_only=True, metadata=OPTIONAL)

    gates = 4
    arity = (1, 3)

    def check_options(self) -> None:
        super().check_options()
        self._check_choice("return_cell", (True, False))

    @property
    def needs_window(self) -> bool:
        return self.return_cell or super().needs_window

    @property
    def state_size(self) -> int:
        return 2 * self.units  # h, then c

    def output(self, inputs: Shapes) -> Shape:
        y = super().output(inputs)
        return Shape(y.steps + 1, y.width) if self.return_cell else y

    def restrict(self, steps: range, inputs: Shapes) -> Restriction:
        if not self.return_cell:
            return super().restrict(steps, inputs)
        whole, cell = Layer.restrict(self, steps, inputs), self.output(inputs).steps - 1
        if cell not in steps:
            return self.with_options(return_cell=False).restrict(steps, inputs)
        if steps[0] < cell - 1:
            return whole
        final = self.with_options(return_sequences=False)
        return Restriction(final, whole.needs, range(cell - 1, cell + 1))

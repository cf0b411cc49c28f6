"""Layers without inputs."""

import math
from collections.abc import Sequence
from dataclasses import field
from numbers import Real

from tsengine.errors import InputError
from tsengine.layers.base import OPTIONAL, Layer, Parameters, ParameterSpec, Shape, Shapes, layer
from tsengine.layers.limits import MAX_VALUES, MAX_WIDTH


@layer
class Constant(Layer):
    """A number, or one for each column, that is part of the architecture: [batch, width].

    >>> double = [Constant(2), te.layers.Multiply(inputs=["input", -1])]
    >>> te.Network(2, double)(torch.tensor([[1.0, 4.0]])).tolist()
    [[[2.0], [8.0]]]
    """

    values: float | Sequence[float]

    arity = (0,)
    per_step = True

    def check_options(self) -> None:
        given = self.values.tolist() if hasattr(self.values, "tolist") else self.values  # an array
        values = given if isinstance(given, Sequence) else [given]
        numbers = [float(value) for value in values if isinstance(value, Real)]
        if not 0 < len(numbers) == len(values) <= MAX_WIDTH or any(map(math.isnan, numbers)):
            raise InputError(f"Constant takes 1 to {MAX_WIDTH:,} numbers, none of them NaN")
        self._set("values", tuple(numbers))

    @property
    def numbers(self) -> tuple[float, ...]:
        assert isinstance(self.values, tuple)
        return self.values

    def output(self, inputs: Shapes) -> Shape:
        return Shape(1, len(self.numbers), flat=True)


@layer
class Weight(Layer):
    """Weights as values, such as a learned gain or a positional embedding. Each starts as `value`,
    or with `spread` as a random number within that of zero.

    It gives [batch, width], or with `steps` [batch, steps, width].

    >>> gain = [Weight(1, value=3), te.layers.Multiply(inputs=["input", -1])]
    >>> te.Network(2, gain)(torch.tensor([[1.0, 4.0]])).tolist()
    [[[3.0], [12.0]]]
    """

    width: int
    steps: int | None = None
    value: float = 0.0
    spread: float = field(default=0.0, kw_only=True, metadata=OPTIONAL)

    arity = (0,)

    def check_options(self) -> None:
        self._check_int("width", 1, MAX_VALUES)
        if self.steps is not None:
            self._check_int("steps", 1, MAX_VALUES)
        self._check_number("value")
        self._check_number("spread", low=0)
        if self.spread and self.value:
            raise InputError("Weight starts at a value or within a spread of zero: give only one")

    @property
    def needs_window(self) -> bool:
        return self.steps is not None

    def output(self, inputs: Shapes) -> Shape:
        return Shape(self.steps or 1, self.width, flat=self.steps is None)

    def parameters(self, inputs: Shapes) -> Parameters:
        return {"weight": ParameterSpec((self.output(inputs).size,), self.spread, self.value)}

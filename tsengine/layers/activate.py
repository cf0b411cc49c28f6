import math
from dataclasses import dataclass
from numbers import Real

from tsengine.errors import InputError
from tsengine.layers.base import ACTIVATIONS, LEAKY_RELU_SLOPE, Activation, Layer


@dataclass(frozen=True)
class Activate(Layer):
    """An activation by itself. `slope` is that of "leaky_relu" below zero."""

    activation: Activation
    slope: float = LEAKY_RELU_SLOPE

    per_step = True

    def __post_init__(self) -> None:
        self._one_of("activation", tuple(filter(None, ACTIVATIONS)))
        if not isinstance(self.slope, Real) or not math.isfinite(self.slope):
            raise InputError(f"Activate's slope must be a finite number, got {self.slope!r}")
        object.__setattr__(self, "slope", float(self.slope))

import math
from dataclasses import dataclass
from numbers import Real

from tsengine.errors import InputError
from tsengine.layers.base import ACTIVATIONS, LEAKY_RELU_SLOPE, Activation, Layer


@dataclass(frozen=True)
class Activate(Layer):
    """An elementwise activation. `slope` is the negative slope of "leaky_relu".

    >>> te.Network(2, [Activate("relu")])(torch.tensor([[-1.0, 2.0]])).tolist()
    [[[0.0], [2.0]]]
    """

    activation: Activation
    slope: float = LEAKY_RELU_SLOPE

    per_step = True

    def __post_init__(self) -> None:
        self._check_choice("activation", tuple(filter(None, ACTIVATIONS)))
        if not isinstance(self.slope, Real) or not math.isfinite(self.slope):
            raise InputError(f"Activate's slope must be a finite number, got {self.slope!r}")
        object.__setattr__(self, "slope", float(self.slope))

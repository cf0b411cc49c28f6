"""Layers that scale the input window, and their inverses, which unscale the forecast.

Scalings come first in a network. Their inverses follow in reverse order, like brackets.
"""

from dataclasses import dataclass, field
from numbers import Real
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tsengine.errors import InputError
from tsengine.layers.base import Layer, ParameterSpec, Shape


class Scaling(Layer):
    needs_time = True


@dataclass(frozen=True)
class Scale(Scaling):
    """`(x - center) / scale`, each a number or one value per channel. The shape is unchanged.

    The values are stored as fixed weights, so each model of a stack keeps its own.

    >>> te.Network(2, [Scale(10, 2)])(torch.tensor([[10.0, 14.0]])).tolist()
    [[[0.0], [2.0]]]
    """

    center: ArrayLike = field(default=0.0, compare=False, repr=False)
    scale: ArrayLike = field(default=1.0, compare=False, repr=False)

    def parameters(self, x: Shape, window: Shape) -> dict[str, ParameterSpec]:
        blocks = {}
        for name in ("center", "scale"):
            values = np.asarray(getattr(self, name), dtype=np.float64).ravel()
            if values.size not in (1, x.width):
                raise InputError(f"Scale's {name} has {values.size} values for {x.width} channels")
            if not np.isfinite(values).all():
                raise InputError(f"Scale's {name} must be finite, got {values}")
            if name == "scale" and (abs(values) < 1e-37).any():
                raise InputError(
                    f"Scale's scale has a zero: {values}; use 1 for a constant channel"
                )
            blocks[name] = ParameterSpec((x.width,), init_value=tuple(values.tolist()), fixed=True)
        return blocks


@dataclass(frozen=True)
class Normalize(Scaling):
    """Instance normalisation of each target channel by its own window. Others are unchanged.

    The centre is the mean of the `last` newest values, or of all. The scale is the whole window's
    mean absolute deviation from that centre, plus `epsilon`.

    >>> te.Network(2, [Normalize(epsilon=2)])(torch.tensor([[10.0, 14.0]])).tolist()
    [[[-0.5], [0.5]]]
    """

    last: int | None = None
    epsilon: float = 1e-3

    needs_window = True
    needs_targets = True

    def __post_init__(self) -> None:
        if self.last is not None:
            self._check_int("last", 1)
        if not isinstance(self.epsilon, Real) or not 1e-30 <= self.epsilon <= 1e30:
            raise InputError(f"Normalize's epsilon must lie in [1e-30, 1e30], got {self.epsilon!r}")
        object.__setattr__(self, "epsilon", float(self.epsilon))

    def output(self, x: Shape, window: Shape) -> Shape:
        if (self.last or 0) > x.steps:
            raise InputError(f"{self} reaches past the window of {x.steps}")
        return x


class Inverse(Layer):
    undoes: ClassVar[type[Scaling]]
    needs_targets = True
    per_step = True


class Unscale(Inverse):
    """The inverse of `Scale`, for the target channels.

    >>> te.Network(2, [Scale(10, 2), Unscale()])(torch.tensor([[10.0, 14.0]])).tolist()
    [[[10.0], [14.0]]]
    """

    undoes = Scale


class Denormalize(Inverse):
    """The inverse of `Normalize`, for the target channels."""

    undoes = Normalize

"""Layers that scale the input window, and their inverses, which unscale the forecast.

Scalings come first in a network. Their inverses follow in reverse order, like brackets.
"""

from dataclasses import field
from numbers import Real
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tsengine.errors import InputError
from tsengine.layers.base import Layer, ParameterSpec, layer
from tsengine.layers.builder import GraphBuilder
from tsengine.layers.constants import Constant, Weight
from tsengine.layers.elementwise import combine
from tsengine.layers.gather import Gather, identity_index
from tsengine.layers.reductions import Reduce


@layer
class Scale(Layer):
    """`(x - center) / scale`, each a number or one value per channel. The shape is unchanged.

    The values are stored as fixed weights, so each model of a stack keeps its own.

    >>> te.Network(2, [Scale(10, 2)])(torch.tensor([[10.0, 14.0]])).tolist()
    [[[0.0], [2.0]]]
    """

    center: ArrayLike = field(default=0.0, compare=False, repr=False)
    scale: ArrayLike = field(default=1.0, compare=False, repr=False)

    needs_time = True
    needs_window = False

    def lower(self, graph: GraphBuilder, *sources: int) -> int:
        (x,) = sources
        width, terms = graph.shape(x).width, []
        for name in ("center", "scale"):
            values = np.asarray(getattr(self, name), dtype=np.float64).ravel()
            if values.size not in (1, width):
                raise InputError(f"Scale's {name} has {values.size} values for {width} channels")
            if not np.isfinite(values).all():
                raise InputError(f"Scale's {name} must be finite, got {values}")
            if name == "scale" and (abs(values) < 1e-37).any():
                raise InputError(
                    f"Scale's scale has a zero: {values}; use 1 for a constant channel"
                )
            spec = ParameterSpec((width,), init_value=tuple(values.tolist()), fixed=True)
            terms.append(graph.add(Weight(width), weight=graph.parameter(name, spec)))
        center, scale = terms
        return graph.open_scaling(self, x, combine(graph, "subtract", x, center), center, scale)


@layer
class Normalize(Layer):
    """Instance normalisation of each target channel by its own window. Others are unchanged.

    The centre is the mean of the `last` newest values, or of all. The scale is the whole window's
    mean absolute deviation from that centre, plus `epsilon`.

    >>> te.Network(2, [Normalize(epsilon=2)])(torch.tensor([[10.0, 14.0]])).tolist()
    [[[-0.5], [0.5]]]
    """

    last: int | None = None
    epsilon: float = 1e-3

    needs_time = True

    def check_options(self) -> None:
        if self.last is not None:
            self._check_int("last", 1)
        if not isinstance(self.epsilon, Real) or not 1e-30 <= self.epsilon <= 1e30:
            raise InputError(f"Normalize's epsilon must lie in [1e-30, 1e30], got {self.epsilon!r}")
        self._set("epsilon", float(self.epsilon))

    def lower(self, graph: GraphBuilder, *sources: int) -> int:
        (x,) = sources
        window, targets = graph.shape(x), graph.require_targets(self)
        if (self.last or 0) > window.steps:
            raise InputError(f"{self} reaches past the window of {window.steps}")

        def for_targets(statistic: int, otherwise: float) -> int:
            if len(targets) == window.width:
                return statistic
            index = identity_index(graph.shape(statistic))
            index[:, 0, np.setdiff1d(range(window.width), targets)] = [[1], [0]]
            return graph.add(Gather.of(index, flat=True), statistic, graph.add(Constant(otherwise)))

        newest = range(window.steps)[-(self.last or window.steps) :]
        level = graph.add(Reduce("mean"), graph.add(Gather.of_steps(newest, window), x))
        center = for_targets(level, 0.0)
        centered = combine(graph, "subtract", x, center)
        deviation = graph.add(Reduce("mean_abs"), centered)
        scale = combine(graph, "add", deviation, graph.add(Constant(self.epsilon)))
        return graph.open_scaling(self, x, centered, center, for_targets(scale, 1.0))


class Inverse(Layer):
    """`x * scale + center`, where x holds whole steps of targets."""

    undoes: ClassVar[type[Layer]]
    per_step = True

    def lower(self, graph: GraphBuilder, *sources: int) -> int:
        (x,) = sources
        scaling = graph.close_scaling(self, self.undoes)
        channels = graph.target_channels(self, graph.shape(x).width)
        scaled = combine(graph, "multiply", x, graph.select(scaling.scale, channels))
        return combine(graph, "add", scaled, graph.select(scaling.center, channels))


@layer
class Unscale(Inverse):
    """The inverse of `Scale`, for the target channels.

    >>> te.Network(2, [Scale(10, 2), Unscale()])(torch.tensor([[10.0, 14.0]])).tolist()
    [[[10.0], [14.0]]]
    """

    undoes = Scale


@layer
class Denormalize(Inverse):
    """The inverse of `Normalize`, for the target channels."""

    undoes = Normalize

"""Sums, means and maxima along an axis."""

from typing import TYPE_CHECKING, Literal, get_args

from tsengine.layers.base import AXES, AlongAxis, Axis, Layer, Restriction, Shape, Shapes, layer

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder

Reduction = Literal["sum", "mean", "mean_abs", "mean_square", "max"]
REDUCTIONS: tuple[Reduction, ...] = get_args(Reduction)


@layer
class Reduce(AlongAxis):
    """Along "time" it gives [batch, width], and along "width" [batch, steps, 1].

    Equal maxima share the gradient, as with `torch.amax`.

    >>> te.Network(3, [Reduce("max")])(torch.tensor([[1.0, 4.0, 2.0]])).tolist()
    [[4.0]]
    """

    operation: Reduction
    axis: Axis = "time"

    def check_options(self) -> None:
        self._check_choice("operation", REDUCTIONS)
        self._check_choice("axis", AXES)

    def output(self, inputs: Shapes) -> Shape:
        (x,) = inputs
        return Shape(1, x.width, flat=True) if self.axis == "time" else x._replace(width=1)

    def restrict(self, steps: range, inputs: Shapes) -> Restriction:
        if self.axis == "width":
            return Restriction(self, (steps,), steps)
        return super().restrict(steps, inputs)


@layer
class Mean(Layer):
    """The mean over time: [batch, steps, width] -> [batch, width]."""

    needs_time = True

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        return graph.add(Reduce("mean"), *sources)

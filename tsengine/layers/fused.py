"""Stages that only the fusing pass makes. It also gives `Dense` and `Conv1d` stages an
`activation`, a `pool`, or a second source: a residual, which is added last."""

from dataclasses import dataclass

from tsengine.layers.base import Layer, Shape, Shapes
from tsengine.layers.gather import Gather


class StridedView(Gather):
    """A regular `Gather`, such as a transpose, that only `Dense` stages read. They do so in place.

    It has one block, in which each step is one run.
    """


@dataclass(frozen=True, repr=False)
class DenseWithHead(Layer):
    """`Dense(units, "relu")` and then `Dense(1)`, whose weights' names start with "head_"."""

    units: int

    per_step = True

    def output(self, inputs: Shapes) -> Shape:
        return inputs[0]._replace(width=1)

    def multiply_adds(self, inputs: Shapes) -> int:
        return self.units * (inputs[0].size + inputs[0].steps)

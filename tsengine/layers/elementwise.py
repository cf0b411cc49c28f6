"""Arithmetic on two inputs, value by value. An axis of size one broadcasts."""

from functools import reduce
from typing import TYPE_CHECKING, ClassVar, Literal, get_args

from tsengine.errors import InputError
from tsengine.layers.base import Layer, Shape, Shapes, layer
from tsengine.layers.constants import Constant
from tsengine.layers.limits import MAX_LAYERS

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder

Operation = Literal[
    "add", "subtract", "multiply", "divide", "clamp_min", "clamp_max", "greater", "equal", "mask"
]
OPERATIONS: tuple[Operation, ...] = get_args(Operation)


@layer
class Elementwise(Layer):
    """`operation(a, b)`, with the meaning and gradient that it has in torch.

    "greater" and "equal" give 1 or 0. "mask" gives `a` where `b` is not 0, and 0 elsewhere.

    >>> rises = Elementwise("greater", inputs=[-1, "input"])
    >>> te.Network(2, [te.layers.Last(), rises])(torch.tensor([[1.0, 2.0]])).tolist()
    [[[1.0], [0.0]]]
    """

    operation: Operation

    arity = (2,)
    per_step = True

    def check_options(self) -> None:
        self._check_choice("operation", OPERATIONS)

    def output(self, inputs: Shapes) -> Shape:
        a, b = inputs
        if any(1 not in sizes and sizes[0] != sizes[1] for sizes in zip(a[:2], b[:2], strict=True)):
            raise InputError(f"cannot {self.operation} values of shapes {a} and {b}")
        return Shape(max(a.steps, b.steps), max(a.width, b.width), a.flat and b.flat)


def combine(graph: "GraphBuilder", operation: Operation, a: int, b: int) -> int:
    return graph.add(Elementwise(operation), a, b)


class Merge(Layer):
    """Applies its operation from left to right."""

    operation: ClassVar[Operation]
    arity = range(2, MAX_LAYERS + 1)
    per_step = True

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        return reduce(lambda a, b: combine(graph, self.operation, a, b), sources)


@layer
class Add(Merge):
    """The sum of its `inputs`, as in a residual connection.

    >>> residual = [te.layers.Dense(1, "relu"), Add(inputs=["input", -1])]
    >>> te.Network(7, residual)(torch.zeros(32, 7)).shape
    torch.Size([32, 7, 1])
    """

    operation = "add"


@layer
class Subtract(Merge):
    """The first of its `inputs`, less the others."""

    operation = "subtract"


@layer
class Multiply(Merge):
    """The product of its `inputs`, value by value."""

    operation = "multiply"


@layer
class Divide(Merge):
    """The first of its `inputs`, divided by the others."""

    operation = "divide"


@layer
class Clamp(Layer):
    """Limits each value to [`low`, `high`], where either may be None.

    >>> te.Network(2, [Clamp(0, 6)])(torch.tensor([[-1.0, 9.0]])).tolist()
    [[[0.0], [6.0]]]
    """

    low: float | None = None
    high: float | None = None

    per_step = True

    def check_options(self) -> None:
        for name in ("low", "high"):
            if getattr(self, name) is not None:
                self._check_number(name)

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        (x,) = sources
        if self.low is not None:
            x = combine(graph, "clamp_min", x, graph.add(Constant(self.low)))
        if self.high is not None:
            x = combine(graph, "clamp_max", x, graph.add(Constant(self.high)))
        return x

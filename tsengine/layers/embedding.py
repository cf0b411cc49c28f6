from typing import TYPE_CHECKING

from tsengine.errors import InputError
from tsengine.layers.activate import activated
from tsengine.layers.base import Layer, layer
from tsengine.layers.constants import Constant
from tsengine.layers.dense import Dense
from tsengine.layers.elementwise import combine
from tsengine.layers.limits import MAX_WIDTH
from tsengine.layers.reductions import Reduce

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder


@layer
class Embedding(Layer):
    """Looks up `units` learned values for a class number, such as a weekday, in each step.

    The input has a width of one, and is truncated to an integer. A number outside
    [0, `classes`) gives NaN. The weight is stored as [units, classes].

    >>> te.Network(3, [Embedding(7, 4)])(torch.tensor([[4.0, 5.0, 6.0]])).shape
    torch.Size([1, 3, 4])
    """

    classes: int
    units: int

    per_step = True

    def check_options(self) -> None:
        self._check_int("classes", 1, MAX_WIDTH)
        self._check_int("units", 1, MAX_WIDTH)

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        (x,) = sources
        if graph.shape(x).width != 1:
            raise InputError(f"{self} reads one channel, got {graph.shape(x)}: Slice it first")
        classes = graph.add(Constant(tuple(range(self.classes))))
        one_hot = combine(graph, "equal", activated(graph, x, "trunc"), classes)
        found = graph.add(Reduce("sum", "width"), one_hot)  # 0 for no class, and 0 / 0 is NaN
        return combine(graph, "divide", graph.add(Dense(self.units, bias=False), one_hot), found)

"""Skip connections from the input window to the forecast. They see the window as it is scaled."""

import numpy as np

from tsengine.errors import InputError
from tsengine.layers.base import Layer, ParameterSpec, layer
from tsengine.layers.builder import GraphBuilder
from tsengine.layers.dense import Dense
from tsengine.layers.elementwise import combine
from tsengine.layers.reshaping import Flatten


class SkipConnection(Layer):
    def from_window(self, graph: GraphBuilder, outputs: int) -> int:
        """Adds the stages of what is added to the forecast."""
        raise NotImplementedError

    def lower(self, graph: GraphBuilder, *sources: int) -> int:
        (x,) = sources
        if not graph.shape(x).flat:
            raise InputError(f"{self} adds to one forecast: put Flatten, Last or Mean before it")
        return combine(graph, "add", x, self.from_window(graph, graph.shape(x).width))


@layer
class Skip(SkipConnection):
    """Adds each target's value from `lag` steps before the forecast, to [batch, outputs].

    If the head forecasts more than `lag` steps, the last `lag` values repeat, as in seasonal naive.

    >>> te.Network(3, [te.layers.Last(), Skip(3)])(torch.tensor([[1.0, 2.0, 4.0]])).tolist()
    [[5.0]]
    """

    lag: int = 1

    def check_options(self) -> None:
        self._check_int("lag", 1)

    def from_window(self, graph: GraphBuilder, outputs: int) -> int:
        steps, width, _ = graph.shape(graph.window)
        if self.lag > steps:
            raise InputError(f"{self} reaches past the window of {steps}")
        channels = graph.target_channels(self, outputs)
        ahead = np.arange(outputs) // len(graph.targets)
        return graph.select(graph.window, (steps - self.lag + ahead % self.lag) * width + channels)


@layer
class LinearSkip(SkipConnection):
    """Adds a linear map of the whole window to [batch, outputs]. It is initialised to zero."""

    def from_window(self, graph: GraphBuilder, outputs: int) -> int:
        window = Flatten().lower(graph, graph.window)
        weight = graph.parameter("weight", ParameterSpec((outputs, graph.shape(window).width)))
        return graph.add(Dense(1, bias=False).with_options(units=outputs), window, weight=weight)

"""Tensors that depend on the input, but are not just some layers' output rearranged.

Each has an `index`, on which reshapes run as on a flow's. A handler that does not ask for one by
its type gets its `flow()`.
"""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.traced_value import BATCH, TracedValue


@dataclass(frozen=True)
class SpecialValue:
    index: Tensor
    sources: tuple[TracedValue, ...]

    def flow(self) -> TracedValue:
        raise NotImplementedError

    def detach(self) -> Self:
        return replace(self, sources=tuple(source.detach() for source in self.sources))


class FinalState(SpecialValue):
    """A recurrent module's `h_n`, indexed through [layers, batch, units]. Each layer's output is
    a source."""

    def flow(self) -> TracedValue:
        per_layer = BATCH * self.sources[0].shape.width
        layers = (self.index // per_layer).unique().tolist()
        if len(layers) != 1:
            raise UnsupportedModel("it reads the final states of several layers: take h_n[-1]")
        output: TracedValue = self.sources[layers[0]]
        return output.at(output.grid[:, -1].flatten()[self.index % per_layer])


class CellState(SpecialValue):
    """An LSTM's `c`, with the index and the sources of the `h` beside it."""

    def flow(self) -> TracedValue:
        raise UnsupportedModel("it reads an LSTM's cell state, which the engine keeps inside")


class Padded(SpecialValue):
    """The values of one source among zeros, whose index is -1."""

    def flow(self) -> TracedValue:
        if (self.index < 0).any():
            raise UnsupportedModel("it reads the zeros of a pad, as only conv1d and avg_pool1d can")
        return self.sources[0].at(self.index)


class Argmax(SpecialValue):
    """The second result of a maximum."""

    def flow(self) -> TracedValue:
        raise UnsupportedModel("it reads where a maximum lies, and the engine keeps only its value")

"""Traced tensors that are not a rearranged layer output: recurrent states, padding and argmax.

Reshapes run on their `index`, as on a `TracedValue`'s. A handler gets the result of `resolve()`,
unless it accepts the special value itself.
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

    def resolve(self) -> TracedValue:
        raise NotImplementedError

    def detach(self) -> Self:
        return replace(self, sources=tuple(source.detach() for source in self.sources))


class FinalState(SpecialValue):
    """An RNN's `h_n`, indexed through [layers, batch, units]. Each layer's output is a source."""

    def resolve(self) -> TracedValue:
        per_layer = BATCH * self.sources[0].shape.width
        layers = (self.index // per_layer).unique().tolist()
        if len(layers) != 1:
            raise UnsupportedModel("it reads the final states of several layers: take h_n[-1]")
        output: TracedValue = self.sources[layers[0]]
        return output.reindex(output.full_index[:, -1].flatten()[self.index % per_layer])


class CellState(SpecialValue):
    """An LSTM's `c`, with the index and the sources of its `h`."""

    def resolve(self) -> TracedValue:
        raise UnsupportedModel("it reads an LSTM's cell state, which no layer outputs")


class Padded(SpecialValue):
    """One source with zero padding, which has the index -1."""

    def resolve(self) -> TracedValue:
        if (self.index < 0).any():
            raise UnsupportedModel("it reads zero padding, which only conv1d and avg_pool1d can")
        return self.sources[0].reindex(self.index)


class Argmax(SpecialValue):
    """The indices that a maximum returns."""

    def resolve(self) -> TracedValue:
        raise UnsupportedModel("it reads the indices of a maximum, which no layer outputs")

"""A tensor of the traced model, as the output of a chain of tsengine layers.

Its `index` has the tensor's shape, and holds each element's flat position in that output,
[batch, steps, width]. Reshapes, transposes and slices run on the index, and a handler inspects it
to see what its op was given. So an axis is never guessed from its size.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from tsengine.layers import Graph, Conv1d, Flatten, Last, Layer
from tsengine.layers.base import Shape
from tsengine.layers.chain import head_position

#: The batch size for tracing. At 1, an op that mixes sequences would not show.
BATCH = 3


@dataclass(frozen=True)
class WeightedLayer:
    """A layer with its weights. `diagonal` marks a per-channel scaling that could not be folded."""

    layer: Layer
    weights: dict[str, Tensor] = field(default_factory=dict)
    diagonal: bool = False

    def __eq__(self, other: object) -> bool:
        """The same layer on the same memory: weights that are merely equal are not tied."""
        return (
            isinstance(other, WeightedLayer)
            and self.layer == other.layer
            and all(weight.is_set_to(other.weights[name]) for name, weight in self.weights.items())
        )


@dataclass(frozen=True)
class TracedValue:
    window: Shape
    layers: tuple[WeightedLayer, ...]
    index: Tensor
    targets: tuple[int, ...] = ()  # the channels that a skip connection has added
    mode_dependent: bool = False  # it differs between training and evaluation mode
    detached: bool = False

    @cached_property
    def chain(self) -> Graph:
        layers = [weighted.layer for weighted in self.layers]
        return Graph(self.window.steps, self.window.width, layers, self.targets)

    @property
    def shape(self) -> Shape:
        return self.graph.output

    @property
    def full_index(self) -> Tensor:
        """The index of the layers' whole output: [batch, steps, width]."""
        return self.arange(BATCH * self.shape.size).view(BATCH, self.shape.steps, self.shape.width)

    def arange(self, size: int) -> Tensor:
        return torch.arange(size, device=self.index.device)

    def reindex(self, index: Tensor) -> Self:
        return replace(self, index=index)

    def transposed(self) -> Self:
        return self.reindex(self.index.mT)

    def then(self, layer: Layer, **weights: Tensor | None) -> Self:
        """Appends a layer. If that changes the shape, the caller must reindex."""
        present = {name: weight for name, weight in weights.items() if weight is not None}
        return replace(self, layers=(*self.layers, WeightedLayer(layer, present)))

    def with_options(self, position: int, **options: Any) -> Self:
        """Changes options of the layer at `position`, which keeps its weights."""
        layers = list(self.layers)
        old = layers[position]
        layers[position] = replace(old, layer=replace(old.layer, **options))
        return replace(self, layers=tuple(layers))

    def detach(self) -> Self:
        return replace(self, detached=True)

    def merge_flags(self, *others: "TracedValue") -> Self:
        """Takes over `mode_dependent` and `detached` from the other operands of an op."""
        return replace(
            self,
            mode_dependent=self.mode_dependent or any(other.mode_dependent for other in others),
            detached=self.detached or any(other.detached for other in others),
        )

    def infer_last(self) -> Self:
        """Inserts a `Last` before the head, if the index covers only the last step."""
        size, width = self.shape.size, self.shape.width
        if self.shape.flat or (self.index % size < size - width).any():
            return self
        head = head_position([weighted.layer for weighted in self.layers])
        layers = (*self.layers[:head], WeightedLayer(Last()), *self.layers[head:])
        return replace(self, layers=layers, index=self.index // size * width + self.index % width)

    def infer_flatten(self) -> Self:
        """Appends a `Flatten`, if the index runs through one whole sequence after another."""
        if not self.shape.flat:
            for channels_first, order in ((False, self.full_index), (True, self.full_index.mT)):
                if self.index.flatten().equal(order.flatten()):
                    flat = self.then(Flatten(channels_first))
                    return flat.reindex(flat.full_index.view(self.index.shape))
        return self

    def trim_padding(self) -> Self:
        """Shortens a convolution's right padding, if a slice (a TCN's chomp) drops those steps."""
        size, width = self.shape.size, self.shape.width
        position = head_position([weighted.layer for weighted in self.layers]) - 1
        conv = self.layers[position].layer if position >= 0 else None
        steps = (self.index % size // width).unique()
        if not isinstance(conv, Conv1d) or not steps.equal(self.arange(len(steps))):
            return self
        before, after = conv.pads
        dropped = (self.shape.steps - len(steps)) * conv.output_stride
        if not 0 < dropped <= after:
            return self
        y = self.with_options(position, padding=(before, after - dropped))
        return y.reindex(self.index // size * y.shape.size + self.index % size)

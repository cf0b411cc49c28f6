"""What a tensor of the traced module is, in the engine's terms.

A tensor that depends on the input is the output of some layers, rearranged. Its `index` has the
tensor's shape, and holds each element's position in that output, counted through
[batch, steps, width]. Reshapes, transposes and slices simply run on the index, and a layer looks at
it to see what it was given. So no axis is ever told from another by its size.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.layers import Chain, Conv1d, Flatten, Last, Layer
from tsengine.layers.base import Shape

#: The batch size at which modules are traced. At 1, mixing of sequences would not show.
BATCH = 3


@dataclass(frozen=True)
class WeightedLayer:
    """A layer with its weights, in the engine's shapes.

    A `diagonal` layer is none of the model's: it scales each channel, where no neighbour could.
    """

    layer: Layer
    weights: dict[str, Tensor] = field(default_factory=dict)
    diagonal: bool = False

    def __eq__(self, other: object) -> bool:
        """The same layer on the same memory: weights that are merely equal can be trained apart."""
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
    targets: tuple[int, ...] = ()  # the channels that a skip has added
    mode_dependent: bool = False
    detached: bool = False

    @cached_property
    def shape(self) -> Shape:
        layers = [filled.layer for filled in self.layers]
        try:
            return Chain(self.window.steps, self.window.width, layers).output
        except ValueError as error:
            raise UnsupportedModel(error) from error

    @property
    def grid(self) -> Tensor:
        """The index of the layers' output as it stands: [batch, steps, width]."""
        return self.count(BATCH * self.shape.size).view(BATCH, self.shape.steps, self.shape.width)

    def count(self, size: int) -> Tensor:
        return torch.arange(size, device=self.index.device)

    def at(self, index: Tensor) -> Self:
        return replace(self, index=index)

    def then(self, filled: WeightedLayer) -> Self:
        """With one more layer. If that changes the shape, the index is for the caller to renew."""
        return replace(self, layers=(*self.layers, filled))

    def with_layer(self, position: int, filled: WeightedLayer) -> Self:
        return replace(self, layers=(*self.layers[:position], filled, *self.layers[position + 1 :]))

    def detach(self) -> Self:
        return replace(self, detached=True)

    def noting(self, *others: "TracedValue") -> Self:
        """With what matters in training about other flows that went into it."""
        return replace(
            self,
            mode_dependent=self.mode_dependent or any(other.mode_dependent for other in others),
            detached=self.detached or any(other.detached for other in others),
        )

    def last_besides(self, *kinds: type[Layer]) -> int | None:
        """The position of the last layer that is of none of these kinds."""
        others = [i for i, filled in enumerate(self.layers) if not isinstance(filled.layer, kinds)]
        return others[-1] if others else None

    def newest(self) -> Self:
        """With a `Last`, if it holds nothing but the newest step."""
        size, width = self.shape.size, self.shape.width
        if self.shape.flat or (self.index % size < size - width).any():
            return self
        head = self._head()  # which need not run on older steps
        layers = (*self.layers[:head], WeightedLayer(Last()), *self.layers[head:])
        return replace(self, layers=layers, index=self.index // size * width + self.index % width)

    def flattened(self) -> Self:
        """With a `Flatten`, if it runs through one whole sequence after another."""
        if not self.shape.flat:
            for channels_first, order in ((False, self.grid), (True, self.grid.mT)):
                if self.index.flatten().equal(order.flatten()):
                    flat = self.then(WeightedLayer(Flatten(channels_first)))
                    return flat.at(flat.grid.view(self.index.shape))
        return self

    def chomped(self) -> Self:
        """With less padding after a convolution, if it leaves out the steps which that adds."""
        size, width = self.shape.size, self.shape.width
        position = self._head() - 1
        conv = self.layers[position].layer if position >= 0 else None
        steps = (self.index % size // width).unique()
        if not isinstance(conv, Conv1d) or not steps.equal(self.count(len(steps))):
            return self
        before, after = conv.pads
        surplus = (self.shape.steps - len(steps)) * conv.output_stride
        if not 0 < surplus <= after:
            return self
        shorter = replace(conv, padding=(before, after - surplus))
        y = self.with_layer(position, replace(self.layers[position], layer=shorter))
        return y.at(self.index // size * y.shape.size + self.index % size)

    def _head(self) -> int:
        """Where the last layers start that treat each step by itself."""
        head = len(self.layers)
        while head and self.layers[head - 1].layer.per_step:
            head -= 1
        return head

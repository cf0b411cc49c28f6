"""What a tensor of the traced module is, in the engine's terms.

A tensor that depends on the input is the output of some layers, rearranged. Its `index` has the
tensor's shape, and holds each element's position in that output, counted through
[batch, steps, width]. Reshapes, transposes and slices simply run on the index, and a layer looks at
it to see what it was given. So no axis is ever told from another by its size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import torch
from torch import Tensor

from tsengine.importers.refusal import UnsupportedModel
from tsengine.layers import Chain, Flatten, Last, Layer
from tsengine.layers.base import Shape

#: The batch size at which modules are traced. At 1, mixing of sequences would not show.
BATCH = 3


@dataclass(frozen=True)
class Filled:
    """A layer with its weights, in the engine's shapes.

    An "identity" only carries an activation or a pool, and a "diagonal" scales each channel. The
    module has no such layers: they stand for operations that no neighbour could take in.
    """

    layer: Layer
    weights: dict[str, Tensor] = field(default_factory=dict)
    stand_in: Literal["identity", "diagonal"] | None = None


@dataclass(frozen=True)
class Flow:
    window: Shape
    layers: tuple[Filled, ...]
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

    def then(self, filled: Filled) -> Self:
        """With one more layer. If that changes the shape, the index is for the caller to renew."""
        return replace(self, layers=(*self.layers, filled))

    def with_layer(self, position: int, filled: Filled) -> Self:
        return replace(self, layers=(*self.layers[:position], filled, *self.layers[position + 1 :]))

    def last_besides(self, *kinds: type[Layer]) -> int | None:
        """The position of the last layer that is of none of these kinds."""
        others = [i for i, filled in enumerate(self.layers) if not isinstance(filled.layer, kinds)]
        return others[-1] if others else None

    def newest(self) -> Self:
        """With a `Last`, if it holds nothing but the newest step."""
        size, width = self.shape.size, self.shape.width
        if self.shape.flat or (self.index % size < size - width).any():
            return self
        head = len(self.layers)
        while head and self.layers[head - 1].layer.per_step:  # these need not run on older steps
            head -= 1
        layers = (*self.layers[:head], Filled(Last()), *self.layers[head:])
        return replace(self, layers=layers, index=self.index // size * width + self.index % width)

    def flattened(self) -> Self:
        """With a `Flatten`, if it runs through one whole sequence after another."""
        if not self.shape.flat:
            for channels_first, order in ((False, self.grid), (True, self.grid.mT)):
                if self.index.flatten().equal(order.flatten()):
                    flat = self.then(Filled(Flatten(channels_first)))
                    return flat.at(flat.grid.view(self.index.shape))
        return self


@dataclass(frozen=True)
class FinalState:
    """A recurrent module's `h_n` or `c_n`, indexed through [layers, batch, units].

    `outputs` has each layer's output, whose newest step is `h_n`. `c_n` is no layer's output.
    """

    outputs: Sequence[Flow] | None
    index: Tensor

    def flow(self) -> Flow:
        if self.outputs is None:
            raise UnsupportedModel("it reads an LSTM's cell state, which the engine keeps inside")
        per_layer = BATCH * self.outputs[0].shape.width
        layers = (self.index // per_layer).unique().tolist()
        if len(layers) != 1:
            raise UnsupportedModel("it reads the final states of several layers: take h_n[-1]")
        output: Flow = self.outputs[layers[0]]
        return output.at(output.grid[:, -1].flatten()[self.index % per_layer])

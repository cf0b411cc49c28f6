from typing import Self

import triton.language as tl

from tsengine.backends.triton.activations import Activation
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Affine, Layout, Slot, Tile
from tsengine.layers.stages import Stage


@constant
class Dense(Layer):
    affine: Affine
    activation: Activation
    sums: Slot  # before the activation; the backward pass overwrites them with their gradient

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        size = (x.steps, stage.output.width, x.chunked)
        y, activation = layout.output(*size), Activation(stage.layer.options["activation"])
        return cls(x, y, layout.affine(stage, x), activation, layout.saved(*size))

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        y = self.y.zeros()
        for step in range(self.x.length(tile)):
            sums = self.affine.add_to(tile, self.y.zeros(), step, self.x.operand(tile, step, x))
            self.sums.write(tile, step, sums)
            y = self.activation.apply(sums)
            self.y.write(tile, step, y)
        return y

    @device
    def backward(self, tile: Tile) -> None:
        for step in range(self.x.length(tile)):
            dy = self.y.gradient.load(tile, step)
            self.sums.write(tile, step, self.activation.backward(self.sums.load(tile, step), dy))
        self.affine.backward(tile, self.sums)

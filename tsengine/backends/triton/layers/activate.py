from typing import Self

import triton.language as tl

from tsengine.backends.triton.activations import Activation
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.layers.stages import Stage


@constant
class Activate(Layer):
    activation: Activation

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        options = stage.layer.options
        y = layout.output(x.steps, x.width, x.chunked)
        return cls(x, y, Activation(options["activation"], options["slope"]))

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        y = self.y.zeros()
        for step in range(self.x.length(tile)):
            y = self.activation.apply(self.x.read(tile, step, x))
            self.y.write(tile, step, y)
        return y

    @device
    def backward(self, tile: Tile) -> None:
        for step in range(self.x.length(tile)):
            dx = self.activation.backward(self.x.load(tile, step), self.y.gradient.load(tile, step))
            self.x.add_gradient(tile, step, dx)

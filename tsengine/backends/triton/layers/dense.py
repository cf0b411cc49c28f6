from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine.backends.triton.activations import Activation
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Affine, Layout, Slot, Tile, Tiling
from tsengine.layers.stages import Stage


@constant
class Dense(Layer):
    affine: Affine
    activation: Activation
    sums: Slot  # before the activation; the backward pass overwrites them with their gradient
    residual: Slot | None = None  # only without a backward pass

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        (x, *residual), y = inputs, layout.output(stage)
        sums = layout.saved(y.steps, y.width)
        return cls(y, layout.affine(stage, x), Activation.of(stage.layer), sums, *residual)

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return tiling.narrow

    @device
    def forward(self, tile: Tile) -> tl.tensor:
        y = self.y.zeros()
        for step in range(self.y.length(tile)):
            sums = self.affine.add_to(tile, self.y.zeros(), step, self.affine.x.operand(tile, step))
            self.sums.write(tile, step, sums)
            y = self.activation.apply(sums)
            if self.residual is not None:
                y += self.residual.read(tile, step)
            self.y.write(tile, step, y)
        return y

    @device
    def backward(self, tile: Tile) -> None:
        for step in range(self.y.length(tile)):
            dy = self.y.gradient.load(tile, step)
            self.sums.write(tile, step, self.activation.backward(self.sums.load(tile, step), dy))
        self.affine.backward(tile, self.sums)

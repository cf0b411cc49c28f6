"""The loops of all layers that work value by value. An axis of size one broadcasts."""

import triton.language as tl

from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Slot, Tile, Tiling
from tsengine.layers.stages import Stage


@constant
class Pointwise(Layer):
    inputs: tuple[Slot, ...]

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return True

    def apply(self, inputs: tl.tuple) -> tl.tensor:
        raise NotImplementedError

    def gradients(self, inputs: tl.tuple, dy: tl.tensor) -> tl.tuple:
        """One for each input, in the shape of `dy`."""
        raise NotImplementedError

    @device
    def read(self, tile: Tile, steps: tl.tensor) -> tl.tuple:
        inputs: tl.tuple = ()
        for number in tl.static_range(len(self.inputs)):
            inputs += (self.inputs[number].read_block(tile, steps),)
        return inputs

    @device
    def forward(self, tile: Tile) -> tl.tensor:
        y = self.y.zeros()
        for first in range(0, self.y.length(tile), self.y.block):
            steps = first + tl.arange(0, self.y.block)
            y = self.y.write_block(tile, steps, self.apply(self.read(tile, steps)))
        return y

    @device
    def backward(self, tile: Tile) -> None:
        for first in range(0, self.y.length(tile), self.y.block):
            steps = first + tl.arange(0, self.y.block)
            dy = self.y.gradient.load_block(tile, steps)
            gradients = self.gradients(self.read(tile, steps), dy)
            for number in tl.static_range(len(self.inputs)):
                if self.inputs[number].gradient is not None:
                    self.add_gradient(tile, self.inputs[number], steps, gradients[number])

    @device
    def add_gradient(self, tile: Tile, x: Slot, steps: tl.tensor, dx: tl.tensor) -> None:
        """Sums `dx` over each axis along which `x` broadcasts."""
        if x.width < self.y.width:
            dx = tl.sum(tl.where(self.y.holds(tile, steps), dx, 0.0), 1, keep_dims=True)
        if x.steps < self.y.steps:
            inside = (steps < self.y.length(tile))[:, None, None]
            x.add_gradient(tile, 0, tl.sum(tl.where(inside, dx, 0.0), 0))
        else:
            x.add_gradient_block(tile, steps, dx)

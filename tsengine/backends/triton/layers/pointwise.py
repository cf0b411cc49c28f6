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
    def read(self, tile: Tile, first: tl.tensor) -> tl.tuple:
        inputs: tl.tuple = ()
        for number in tl.static_range(len(self.inputs)):
            inputs += (self.inputs[number].read_block(tile, first, self.y.block),)
        return inputs

    @device
    def forward(self, tile: Tile) -> Tile:
        for first in self.y.range(0, self.y.length(tile), self.y.block):
            tile = self.y.write_block(tile, first, self.apply(self.read(tile, first)))
        return tile

    @device
    def backward(self, tile: Tile) -> Tile:
        for first in self.y.range(0, self.y.length(tile), self.y.block):
            dy = self.y.gradient.read_block(tile, first, self.y.block)
            gradients = self.gradients(self.read(tile, first), dy)
            for number in tl.static_range(len(self.inputs)):
                if self.inputs[number].gradient is not None:
                    tile = self.add_gradient(tile, self.inputs[number], first, gradients[number])
        return tile

    @device
    def add_gradient(self, tile: Tile, x: Slot, first: tl.tensor, dx: tl.tensor) -> Tile:
        """Sums `dx` over each axis along which `x` broadcasts."""
        if x.width < self.y.width:
            dx = tl.sum(
                tl.where(self.y.holds(tile, first, self.y.block), dx, 0.0), 1, keep_dims=True
            )
        if x.steps < self.y.steps:
            inside = first + tl.arange(0, self.y.block)[:, None, None] < self.y.length(tile)
            tile = x.add_gradient(tile, 0, tl.sum(tl.where(inside, dx, 0.0), 0))
        else:
            tile = x.add_gradient_block(tile, first, dx)
        return tile

"""Layers without inputs."""

from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.products import Matrix, Product, biased, matrix_of
from tsengine.backends.triton.products.gradients import bias_grad
from tsengine.backends.triton.tile import Layout, Slot, Table, Tile
from tsengine.layers.stages import Stage


@constant
class Constant(Layer):
    first: float
    table: Table | None  # if it has more values

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        values = stage.layer.options["values"]
        table = layout.table(values) if len(values) > 1 else None
        return cls(layout.output(stage), values[0], table)

    @device
    def forward(self, tile: Tile) -> Tile:
        if self.table is None:
            values = tl.full((1, 1), self.first, tl.float64)
        else:
            values = self.table.at(tile, tl.arange(0, self.y.rows))[:, None]
        y = tl.broadcast_to(values.to(self.y.tiling.dtype), self.y.rows, self.y.tiling.lanes)
        return self.y.write(tile, 0, y)


@constant
class Weight(Layer):
    """A bias at each step. A narrow tile holds them all, and a wide one loads each in turn."""

    values: Matrix
    steps: tuple[Product, ...]

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        values = matrix_of(stage, "weight", layout.tiling)
        steps = values.split_rows(stage.output.steps)[: None if layout.tiling.narrow else 1]
        return cls(layout.output(stage), values, tuple(biased([step], layout)[0] for step in steps))

    @device
    def forward(self, tile: Tile) -> Tile:
        if self.y.tiling.narrow:
            for step in tl.static_range(len(self.steps)):
                y = self.steps[step].add_to(tile, self.steps[step].fetch(tile), None, None)
                tile = self.y.write(tile, step, y)
        else:
            for step in self.y.range(self.y.length(tile)):
                bias = self.steps[0].load(tile.weights + step * self.y.width)
                tile = self.y.write(tile, step, self.steps[0].add_to(tile, bias, None, None))
        return tile

    @device
    def backward(self, tile: Tile) -> Tile:
        if self.y.tiling.narrow:
            for step in tl.static_range(len(self.steps)):
                tile = self.steps[step].add_weight_grad(
                    tile, None, self.y.gradient.read(tile, step)
                )
        else:
            bias_grad(tile, self.values, self.y.gradient.flat)
        return tile

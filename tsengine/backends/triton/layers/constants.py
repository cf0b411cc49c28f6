"""Layers without inputs."""

from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Layout, Matrix, Slot, Table, Tile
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
    def forward(self, tile: Tile) -> tl.tensor:
        if self.table is None:
            values = tl.full((1, 1), self.first, tl.float64)
        else:
            values = self.table.at(tile, tl.arange(0, self.y.rows))[:, None]
        y = tl.broadcast_to(values.to(self.y.tiling.dtype), self.y.rows, self.y.tiling.lanes)
        self.y.write(tile, 0, y)
        return y


@constant
class Weight(Layer):
    values: Matrix
    first_step: Matrix

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        first_step = layout.matrix(stage, "weight", 0, stage.output.steps)
        return cls(layout.output(stage), layout.matrix(stage, "weight"), first_step)

    @device
    def forward(self, tile: Tile) -> tl.tensor:
        y = self.y.zeros()
        for step in range(self.y.length(tile)):
            values = self.first_step.column(tile, step * self.y.width)
            y = tl.broadcast_to(values, self.y.rows, self.y.tiling.lanes)
            self.y.write(tile, step, y)
        return y

    @device
    def backward(self, tile: Tile) -> None:
        self.values.bias_grad(tile, self.y.gradient.flat)

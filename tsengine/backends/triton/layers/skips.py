"""Skip connections from the scaled window to the output."""

from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import IntList, accumulate, constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.layers.reductions import flat
from tsengine.backends.triton.tile import Affine, Layout, Slot, Tile
from tsengine.layers.stages import Stage


@constant
class Skip(Layer):
    season: Slot  # the window's last `lag` steps
    targets: IntList

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        window, lag = layout.window, stage.layer.options["lag"]
        season = window.view(window.steps - lag, steps=lag)
        return cls(x, layout.output(1, x.width), season, layout.targets)

    @device
    def sources(self) -> tl.tensor:
        """For each output, its row in the flattened season."""
        rows = tl.arange(0, self.x.rows)
        steps = rows // self.targets.size % self.season.steps
        return steps * self.season.width + self.targets.at(rows % self.targets.size)

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        y = self.x.read(tile, 0, x) + tl.load(self.season.at(tile, 0, self.sources()))
        self.y.write(tile, 0, y)
        return y

    @device
    def backward(self, tile: Tile) -> None:
        dy, rows = self.y.gradient.load(tile, 0), tl.arange(0, self.x.rows)[:, None]
        self.x.add_gradient(tile, 0, dy)
        if self.season.gradient is not None:
            # A season at a time, so that no two rows add to one address.
            span: tl.constexpr = self.season.steps * self.targets.size
            for first in range(0, self.x.width, span):
                inside = (rows >= first) & (rows < first + span) & (rows < self.x.width)
                accumulate(self.season.gradient.at(tile, 0, self.sources()), dy, inside)


@constant
class LinearSkip(Layer):
    affine: Affine

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        return cls(x, layout.output(1, x.width), layout.affine(stage, flat(layout.window)))

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        y = self.affine.add_to(tile, self.x.read(tile, 0, x), 0, self.affine.x.operand(tile, 0, x))
        self.y.write(tile, 0, y)
        return y

    @device
    def backward(self, tile: Tile) -> None:
        self.x.add_gradient(tile, 0, self.y.gradient.load(tile, 0))
        self.affine.backward(tile, self.y.gradient)

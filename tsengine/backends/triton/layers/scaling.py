"""Scale and Normalize, and their inverse."""

from typing import Self

import triton.language as tl

from tsengine.backends.triton.activations import divide, sign
from tsengine.backends.triton.language import IntList, constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Layout, Matrix, Scaled, Slot, Tile
from tsengine.layers.stages import Stage


@constant
class Scaling(Layer):
    """y = (x - center) / scale, with a center and a scale for each channel and lane."""

    center: Slot
    scale: Slot

    @staticmethod
    def push_scaling(x: Slot, layout: Layout, from_data: bool) -> Scaled:
        requires_grad = x.gradient is not None
        center = layout.stored(1, x.width, requires_grad=requires_grad and from_data)
        scale = layout.stored(1, x.width, requires_grad=requires_grad and from_data)
        y = layout.stored(x.steps, x.width, x.chunked, requires_grad)
        layout.scalings.append(Scaled(y, center, scale))
        return layout.scalings[-1]

    @device
    def scale_window(self, tile: Tile, center: tl.tensor, scale: tl.tensor) -> None:
        self.center.write(tile, 0, center)
        self.scale.write(tile, 0, scale)
        for first in range(0, self.x.length(tile), self.x.block):
            steps = first + tl.arange(0, self.x.block)
            x = self.x.load_block(tile, steps)
            self.y.write_block(tile, steps, divide(x - center[None, :, :], scale[None, :, :]))


@constant
class Scale(Scaling):
    centers: Matrix
    scales: Matrix

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        weights = layout.matrix(stage, "center"), layout.matrix(stage, "scale")
        return cls(x, *cls.push_scaling(x, layout, from_data=False), *weights)

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        zeros = self.x.zeros()
        self.scale_window(tile, zeros + self.centers.column(tile), zeros + self.scales.column(tile))
        return x

    @device
    def backward(self, tile: Tile) -> None:
        if self.x.gradient is not None:
            scale = self.scale.load(tile, 0)[None, :, :]
            for first in range(0, self.x.length(tile), self.x.block):
                steps = first + tl.arange(0, self.x.block)
                dy = self.y.gradient.load_block(tile, steps)
                self.x.add_gradient_block(tile, steps, divide(dy, scale))


@constant
class Normalize(Scaling):
    targets: IntList
    last: int
    epsilon: float

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        options = stage.layer.options
        scaled = cls.push_scaling(x, layout, from_data=True)
        return cls(x, *scaled, layout.targets, options["last"] or x.steps, options["epsilon"])

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        is_target = self.targets.contains(tl.arange(0, self.x.rows))[:, None]
        center = self.mean(tile, self.x.steps - self.last, None)
        scale = self.mean(tile, 0, center) + self.epsilon
        self.scale_window(tile, tl.where(is_target, center, 0.0), tl.where(is_target, scale, 1.0))
        return x

    @device
    def mean(self, tile: Tile, start: tl.constexpr, center: tl.tensor) -> tl.tensor:
        """Of the steps from `start` on, or of their distances from `center`."""
        # In float64, as a long float32 sum would break parity.
        total = tl.full((self.x.block, self.x.rows, self.x.tiling.lanes), 0, tl.float64)
        for first in range(start, self.x.steps, self.x.block):
            steps = first + tl.arange(0, self.x.block)
            x = self.x.load_block(tile, steps)
            if center is not None:
                x = tl.where(steps[:, None, None] < self.x.steps, tl.abs(x - center[None, :, :]), 0)
            total += x.to(tl.float64)
        return (tl.sum(total, 0) / (self.x.steps - start)).to(self.x.tiling.dtype)

    @device
    def backward(self, tile: Tile) -> None:
        if self.x.gradient is not None:
            scale = self.scale.load(tile, 0)[None, :, :]
            dcenter, dscale = self.center.gradient.load(tile, 0), self.scale.gradient.load(tile, 0)
            signs = self.x.zeros()
            for first in range(0, self.x.steps, self.x.block):
                steps = first + tl.arange(0, self.x.block)
                y = self.y.load_block(tile, steps)
                dx = divide(self.y.gradient.load_block(tile, steps), scale)
                dcenter, dscale = dcenter - tl.sum(dx, 0), dscale - tl.sum(dx * y, 0)
                signs += tl.sum(sign(y), 0)
            dscale *= 1 / self.x.steps  # each step's share
            dcenter = (dcenter - dscale * signs) * (1 / self.last)

            is_target = self.targets.contains(tl.arange(0, self.x.rows))[None, :, None]
            for first in range(0, self.x.steps, self.x.block):
                steps = first + tl.arange(0, self.x.block)
                recent = (steps >= self.x.steps - self.last)[:, None, None]
                from_data = dscale[None, :, :] * sign(self.y.load_block(tile, steps))
                from_data += tl.where(recent, dcenter[None, :, :], 0.0)
                dx = divide(self.y.gradient.load_block(tile, steps), scale)
                self.x.add_gradient_block(tile, steps, dx + tl.where(is_target, from_data, 0.0))


@constant
class Inverse(Layer):
    """Unscale and Denormalize: y = x * scale + center, where x holds whole steps of targets."""

    center: Slot
    scale: Slot
    targets: IntList

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        _, center, scale = layout.scalings.pop()
        return cls(x, layout.output(x.steps, x.width, x.chunked), center, scale, layout.targets)

    @device
    def channels(self) -> tl.tensor:
        """The channel of each row."""
        return self.targets.at(tl.arange(0, self.x.rows) % self.targets.size)

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        center = self.center.load_rows(tile, 0, self.channels())
        scale = self.scale.load_rows(tile, 0, self.channels())
        y = self.y.zeros()
        for step in range(self.x.length(tile)):
            y = self.x.read(tile, step, x) * scale + center
            self.y.write(tile, step, y)
        return y

    @device
    def backward(self, tile: Tile) -> None:
        scale = self.scale.load_rows(tile, 0, self.channels())
        dcenter, dscale = self.x.zeros(), self.x.zeros()
        for step in range(self.x.length(tile)):
            dy = self.y.gradient.load(tile, step)
            self.x.add_gradient(tile, step, dy * scale)
            dcenter, dscale = dcenter + dy, dscale + dy * self.x.load(tile, step)
        if self.center.gradient is not None:
            self.center.add_gradient(tile, 0, self.by_channel(dcenter))
            self.scale.add_gradient(tile, 0, self.by_channel(dscale))

    @device
    def by_channel(self, values: tl.tensor) -> tl.tensor:
        """Sums the rows of each target."""
        sums, channels = self.center.zeros(), tl.arange(0, self.center.rows)[:, None]
        for target in range(self.targets.size):
            channel = self.targets.at(target)
            total = tl.sum(tl.where(self.channels()[:, None] == channel, values, 0.0), 0)
            sums = tl.where(channels == channel, total[None, :], sums)
        return sums

"""Convolution, activation and average pool. Padded taps and discarded positions are skipped."""

from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine import layers
from tsengine.backends.triton.activations import Activation
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Layout, Matrix, Slot, Tile
from tsengine.layers.stages import Stage


@constant
class Conv1d(Layer):
    x: Slot
    weight: Matrix  # the first tap; each lies a step's width after the one before
    bias: Matrix | None
    activation: Activation
    sums: Slot  # at each position; the backward pass overwrites them with their gradient
    kernel: int
    dilation: int
    stride: int
    before: int
    pool: int
    residual: Slot | None = None  # only without a backward pass

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        layer, (x, *residual), y = stage.layer, inputs, layout.output(stage)
        assert isinstance(layer, layers.Conv1d)
        sums = layout.saved(y.steps * layer.pool, y.width)
        affine, activation = layout.affine(stage, x), Activation.of(layer)
        sizes = (layer.kernel, layer.dilation, layer.stride, layer.pads[0], layer.pool)
        return cls(y, x, affine.weight, affine.bias, activation, sums, *sizes, *residual)

    @device
    def forward(self, tile: Tile) -> tl.tensor:
        y = self.y.zeros()
        for step in tl.range(self.y.steps, disable_licm=True):
            pooled = self.y.zeros()
            for position in range(step * self.pool, (step + 1) * self.pool):
                sums = self.conv1d(tile, position)
                self.sums.write(tile, position, sums)
                pooled += self.activation.apply(sums)
            y = pooled * (1 / self.pool)
            if self.residual is not None:
                y += self.residual.load(tile, step)
            self.y.write(tile, step, y)
        return y

    @device
    def conv1d(self, tile: Tile, position: tl.tensor) -> tl.tensor:
        sums = self.y.zeros()
        if self.bias is not None:
            sums += self.bias.column(tile)
        for tap in range(self.kernel):
            time = position * self.stride + tap * self.dilation - self.before
            if (time >= 0) & (time < self.x.steps):
                shift = tap * self.x.width
                sums = self.weight.stream(tile, sums, self.x, time, shift, self.y.width)
        return sums

    @device
    def backward(self, tile: Tile) -> None:
        for position in range(self.sums.steps):
            dy = self.y.gradient.load(tile, position // self.pool) * (1 / self.pool)
            dsums = self.activation.backward(self.sums.load(tile, position), dy)
            self.sums.write(tile, position, dsums)
        if self.bias is not None and not self.bias.fixed:
            self.bias.bias_grad(tile, self.sums)
        for tap in tl.range(self.kernel, disable_licm=True):
            start, shift = tap * self.dilation - self.before, tap * self.x.width
            if not self.weight.fixed:
                self.weight.weight_grad(tile, self.sums, self.x, start, self.stride, shift)
            for position in range(self.sums.steps):
                time = start + position * self.stride
                if (time >= 0) & (time < self.x.steps):
                    self.weight.input_grad(tile, self.sums, position, self.x, time, shift)

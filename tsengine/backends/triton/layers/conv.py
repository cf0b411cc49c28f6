"""Convolution, activation and average pool. Padded taps and discarded positions are skipped."""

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
    weight: Matrix  # the first tap; each lies a step's width after the one before
    bias: Matrix | None
    activation: Activation
    sums: Slot  # at each position; the backward pass overwrites them with their gradient
    kernel: int
    dilation: int
    stride: int
    before: int
    pool: int

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        layer, (steps, filters, _) = stage.layer, stage.output
        assert isinstance(layer, layers.Conv1d)
        y, sums = layout.output(steps, filters), layout.saved(steps * layer.pool, filters)
        affine, activation = layout.affine(stage, x), Activation(layer.activation)
        sizes = (layer.kernel, layer.dilation, layer.stride, layer.pads[0], layer.pool)
        return cls(x, y, affine.weight, affine.bias, activation, sums, *sizes)

    @device
    def forward(self, tile: Tile, x: tl.tensor) -> tl.tensor:
        for step in tl.range(self.y.steps, disable_licm=True):
            pooled = self.y.zeros()
            for position in range(step * self.pool, (step + 1) * self.pool):
                sums = self.conv1d(tile, position)
                self.sums.write(tile, position, sums)
                pooled += self.activation.apply(sums)
            self.y.write(tile, step, pooled * (1 / self.pool))
        return x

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
        if self.bias is not None:
            self.bias.bias_grad(tile, self.sums)
        for tap in tl.range(self.kernel, disable_licm=True):
            start, shift = tap * self.dilation - self.before, tap * self.x.width
            self.weight.weight_grad(tile, self.sums, self.x, start, self.stride, shift)
            for position in range(self.sums.steps):
                time = start + position * self.stride
                if (time >= 0) & (time < self.x.steps):
                    self.weight.input_grad(tile, self.sums, position, self.x, time, shift)

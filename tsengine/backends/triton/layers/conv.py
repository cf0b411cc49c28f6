"""Convolution, activation and average pool. Discarded positions are skipped."""

from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine import layers
from tsengine.backends.triton.activations import Activation
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.products import (
    AffineGradients,
    Patches,
    Products,
    bias_of,
    biased,
    held,
    loading,
    matrix_of,
)
from tsengine.backends.triton.tile import Layout, Slot, Tile, Tiling
from tsengine.layers.stages import Stage


@constant
class Conv1d(Layer):
    patches: Patches
    bias: Products  # one or none
    taps: Products  # or one for all of them, which loads its input
    streams: bool
    gradients: AffineGradients | None  # in a wide tile's backward pass
    activation: Activation
    sums: Slot  # at each position; a wide backward pass overwrites them with their gradient
    pool: int
    residual: Slot | None = None  # only without a backward pass

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        (x, *residual), y, tiling = inputs, layout.output(stage), layout.tiling
        patches, pool = Patches(x), 1
        if isinstance(layer := stage.layer, layers.Conv1d):
            sizes = (layer.kernel, layer.dilation, layer.stride, layer.pads[0])
            patches, pool = Patches(x, *sizes, pads=any(layer.pads)), layer.pool
        sums = layout.saved(y.steps * pool, y.width)
        weight, bias = matrix_of(stage, "weight", tiling), bias_of(stage, "bias", tiling)
        if streams := not tiling.takes_registers(stage):
            taps = [loading(weight, patches, stage, layout)]
        else:
            taps = [held(tap, layout) for tap in weight.split_columns(patches.kernel)]
        wide_backward = layout.usage.requires_grad and not tiling.narrow
        gradients = AffineGradients(weight, bias, patches, sums) if wide_backward else None
        products = Products(tuple(biased([bias] if bias else [], layout))), Products(tuple(taps))
        return cls(
            y, patches, *products, streams, gradients, Activation.of(layer), sums, pool, *residual
        )

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return tiling.takes_registers(stage)

    @device
    def forward(self, tile: Tile) -> Tile:
        bias, taps = self.bias.fetch(tile), self.taps.fetch(tile)
        for step in self.y.range(self.y.length(tile)):
            if self.pool == 1:
                tile, y = self.at_position(tile, bias, taps, step)
            else:
                y = self.y.zeros()
                for offset in self.y.tiling.range(tl.constexpr(self.pool)):
                    tile, more = self.at_position(tile, bias, taps, step * self.pool + offset)
                    y += more
                y *= 1 / self.pool
            if self.residual is not None:
                y += self.residual.read(tile, step)
            tile = self.y.write(tile, step, y)
        return tile

    @device
    def at_position(
        self, tile: Tile, bias: tl.tuple, taps: tl.tuple, position: tl.tensor
    ) -> tl.tuple:
        sums = self.bias[0].add_to(tile, bias[0], None, None) if len(bias) > 0 else self.y.zeros()
        if self.streams:
            sums = self.taps[0].add_to(tile, taps[0], sums, position)
        else:
            for tap in tl.static_range(len(taps)):
                sums = self.add_tap(
                    tile,
                    taps[tap],
                    sums,
                    tap,
                    position * self.patches.stride + self.patches.lags[tap],
                )
        return self.sums.write(tile, position, sums), self.activation.apply(sums)

    @device
    def add_tap(
        self, tile: Tile, weights: tl.tuple, sums: tl.tensor, tap: tl.constexpr, time: tl.tensor
    ) -> tl.tensor:
        x: tl.constexpr = self.patches.x
        if not self.patches.pads or (time >= 0) & (time < x.steps):
            sums = self.taps[tap].add_to(tile, weights, sums, x.read(tile, time))
        return sums

    @device
    def backward(self, tile: Tile) -> Tile:
        for step in self.y.range(self.y.length(tile)):
            dy = self.y.gradient.read(tile, step) * (1 / self.pool)
            if self.pool == 1:
                tile = self.backward_at(tile, step, dy)
            else:
                for offset in self.y.tiling.range(tl.constexpr(self.pool)):
                    tile = self.backward_at(tile, step * self.pool + offset, dy)
        if self.gradients is not None:
            self.gradients.backward(tile)
        return tile

    @device
    def backward_at(self, tile: Tile, position: tl.tensor, dy: tl.tensor) -> Tile:
        dsums = self.activation.backward(self.sums.read(tile, position), dy)
        if self.gradients is not None:
            tile = self.sums.write(tile, position, dsums)
        else:
            if len(self.bias) > 0:
                tile = self.bias[0].add_weight_grad(tile, None, dsums)
            for tap in tl.static_range(len(self.taps)):
                tile = self.tap_backward(
                    tile, dsums, tap, position * self.patches.stride + self.patches.lags[tap]
                )
        return tile

    @device
    def tap_backward(
        self, tile: Tile, dsums: tl.tensor, tap: tl.constexpr, time: tl.tensor
    ) -> Tile:
        x: tl.constexpr = self.patches.x
        if not self.patches.pads or (time >= 0) & (time < x.steps):
            tile = self.taps[tap].add_weight_grad(tile, x.read(tile, time), dsums)
            if x.gradient is not None:
                tile = x.add_gradient(tile, time, self.taps[tap].input_grad(tile, dsums))
        return tile


@constant
class Dense(Conv1d):
    """A convolution with one tap."""

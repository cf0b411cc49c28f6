"""The earlier steps of a value, kept from one pass of a rollout to later ones.

The ring holds each step twice, a length apart. So its latest steps always lie in a row, and
`Taps` is a view.
"""

from collections.abc import Sequence
from typing import Self

from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Layout, Shift, Slot, Tile, Tiling
from tsengine.layers.stages import Stage


@constant
class RingBuffer(Layer):
    """`y` is the latest steps, oldest first."""

    x: Slot

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        length, width, _ = stage.output
        ring = layout.lasting(2 * length, width)
        return cls(ring.view(1, steps=length, shift=Shift("time", width, length)), *inputs)

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return True

    @device
    def forward(self, tile: Tile) -> Tile:
        x = self.x.read(tile, 0)
        self.y.write(tile, -1, x)
        return self.y.write(tile, self.y.steps - 1, x)


@constant
class Taps(Layer):
    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Slot:
        (ring,), options = inputs, stage.layer.options
        oldest, stride = ring.steps - 1 - options["lag"], options["stride"] * ring.width
        return ring.view(oldest, steps=options["steps"], step_stride=stride)

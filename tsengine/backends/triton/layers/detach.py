from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.pointwise import Pointwise
from tsengine.backends.triton.tile import Layout, Slot
from tsengine.layers.stages import Stage


@constant
class Detach(Pointwise):
    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        return cls(layout.output(stage), tuple(inputs))

    @classmethod
    def differentiable_sources(cls, stage: Stage) -> Sequence[int]:
        return ()

    @device
    def apply(self, inputs: tl.tuple) -> tl.tensor:
        return inputs[0]

    @device
    def gradients(self, inputs: tl.tuple, dy: tl.tensor) -> tl.tuple:
        return (tl.full(dy.shape, 0, dy.dtype),)

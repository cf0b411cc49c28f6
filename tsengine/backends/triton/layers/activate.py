from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine.backends.triton.activations import Activation
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.pointwise import Pointwise
from tsengine.backends.triton.tile import Layout, Slot
from tsengine.layers.stages import Stage


@constant
class Activate(Pointwise):
    activation: Activation

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        return cls(layout.output(stage), tuple(inputs), Activation.of(stage.layer))

    @device
    def apply(self, inputs: tl.tuple) -> tl.tensor:
        return self.activation.apply(inputs[0])

    @device
    def gradients(self, inputs: tl.tuple, dy: tl.tensor) -> tl.tuple:
        return (self.activation.backward(inputs[0], dy),)

from collections.abc import Sequence
from typing import Self

import triton.language as tl

from tsengine.backends.triton.activations import divide
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.pointwise import Pointwise
from tsengine.backends.triton.tile import Layout, Slot
from tsengine.layers.stages import Stage

_DIFFERENTIABLE_INPUTS = {"greater": 0, "equal": 0, "mask": 1}


@constant
class Elementwise(Pointwise):
    operation: str

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        return cls(layout.output(stage), tuple(inputs), stage.layer.options["operation"])

    @classmethod
    def differentiable_sources(cls, stage: Stage) -> Sequence[int]:
        return stage.sources[: _DIFFERENTIABLE_INPUTS.get(stage.layer.options["operation"])]

    @device
    def apply(self, inputs: tl.tuple) -> tl.tensor:
        a, b = tl.broadcast(inputs[0], inputs[1])
        if self.operation == "add":
            y = a + b
        elif self.operation == "subtract":
            y = a - b
        elif self.operation == "multiply":
            y = a * b
        elif self.operation == "divide":
            y = divide(a, b)
        elif self.operation == "clamp_min":
            y = tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)
        elif self.operation == "clamp_max":
            y = tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)
        elif self.operation == "greater":
            y = (a > b).to(a.dtype)
        elif self.operation == "equal":
            y = (a == b).to(a.dtype)
        else:
            tl.static_assert(self.operation == "mask")
            y = tl.where(b == 0, 0.0, a)
        return y

    @device
    def gradients(self, inputs: tl.tuple, dy: tl.tensor) -> tl.tuple:
        a, b = inputs
        if self.operation == "add":
            da, db = dy, dy
        elif self.operation == "subtract":
            da, db = dy, -dy
        elif self.operation == "multiply":
            da, db = dy * b, dy * a
        elif self.operation == "divide":
            da, db = divide(dy, b), -dy * divide(divide(a, b), b)
        elif self.operation == "clamp_min":
            da, db = tl.where(a >= b, dy, 0.0), tl.where(a < b, dy, 0.0)
        elif self.operation == "clamp_max":
            da, db = tl.where(a <= b, dy, 0.0), tl.where(a > b, dy, 0.0)
        else:
            tl.static_assert(self.operation == "mask")
            da, db = tl.where(b == 0, 0.0, dy), tl.full(dy.shape, 0, dy.dtype)
        return da, db

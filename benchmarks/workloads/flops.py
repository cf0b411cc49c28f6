"""The multiply-adds and the memory traffic of a workload, for its roofline."""

from typing import NamedTuple

import torch

from tsengine.layers import Graph, Conv1d, Dense
from tsengine.layers.stages import Stage
from tsengine.layers.recurrent import Recurrent


class Work(NamedTuple):
    multiply_adds: int
    values: int  # each read or written once
    dtype: torch.dtype = torch.float32

    @property
    def bytes(self) -> int:
        return self.values * self.dtype.itemsize


def multiply_adds(chain: Graph, from_zero: bool = True) -> int:
    """Of one pass, without padded taps, positions that pooling discards, or a state of zeros."""
    return sum(products(stage, from_zero) for stage in chain.stages)


def with_backward(chain: Graph, to_input: bool = False) -> int:
    """Each product is done again for its weights' gradient, and again for its input's."""
    first = next(stage for stage in chain.stages if products(stage))
    if isinstance(first.layer, Recurrent):
        from_input = first.parameters["weight_ih"].size * first.input.steps
    else:
        from_input = products(first)
    return 3 * multiply_adds(chain) - (0 if to_input else from_input)


def products(stage: Stage, from_zero: bool = True) -> int:
    layer, steps = stage.layer, stage.input.steps
    if isinstance(layer, Dense):
        return stage.parameters["weight"].size * steps
    if isinstance(layer, Recurrent):
        from_input, from_state = (stage.parameters[f"weight_{end}"].size for end in ("ih", "hh"))
        return from_input * steps + from_state * (steps - from_zero)
    if isinstance(layer, Conv1d):
        left_pad = layer.padding if isinstance(layer.padding, int) else layer.padding[0]
        taps = sum(
            0 <= position * layer.stride + tap * layer.dilation - left_pad < steps
            for position in range(stage.output.steps * layer.pool)
            for tap in range(layer.kernel)
        )
        return taps * layer.filters * stage.input.width
    return 0

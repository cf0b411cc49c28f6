"""The axis order of a model's input and output, relative to the engine's [batch, steps, width]."""

import math
from dataclasses import dataclass
from itertools import permutations
from typing import Literal, get_args

import torch
from torch import Tensor

from tsengine.errors import InputError, check_choice
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.traced_value import BATCH, TracedValue
from tsengine.layers.base import Shape

Layout = Literal["BTC", "BCT", "TBC", "BT", "BC"]


def candidate_layouts(example: Tensor, layout: Layout | None) -> tuple[Layout, ...]:
    """The layouts that the example may have, likeliest first. All have the same batch axis."""
    check_choice("layout", layout, (*get_args(Layout), None))
    shape = list(example.shape)
    if layout is not None:
        if len(layout) != len(shape):
            raise InputError(f"layout={layout!r} has {len(layout)} axes, but example has {shape}")
        return (layout,)
    if len(shape) == 2:
        return ("BT",)
    if len(shape) == 3:
        return ("BCT", "BTC") if shape[1] == 1 else ("BTC", "BCT")
    raise InputError(f"example must be a batch with 2 or 3 axes, got shape {shape}")


def to_engine(x: Tensor, layout: Layout) -> Tensor:
    """The model's input as a view of [batch, window, channels]."""
    match layout:
        case "BTC":
            return x
        case "BCT":
            return x.transpose(1, 2)
        case "TBC":
            return x.transpose(0, 1)
        case "BT":
            return x.unsqueeze(2)
        case "BC":
            return x.unsqueeze(1)


def from_engine(x: Tensor, layout: Layout) -> Tensor:
    """[batch, window, channels] as a view of the model's input."""
    return x.flatten(1) if len(layout) == 2 else to_engine(x, layout)


def traced_input(probe: Tensor, layout: Layout) -> TracedValue:
    """The model's input, of the shape of `probe`."""
    x = to_engine(probe, layout)
    index = torch.arange(x.numel(), device=x.device).view(x.shape)
    return TracedValue(Shape(x.shape[1], x.shape[2]), (), from_engine(index, layout))


@dataclass(frozen=True)
class OutputLayout:
    """The model's output is the engine's, permuted by `axes` and then reshaped to `shape`."""

    axes: tuple[int, ...]
    shape: tuple[int, ...]  # -1 on the axis that grows with the batch

    def apply(self, y: Tensor) -> Tensor:
        return y.permute(self.axes).reshape(self.shape)


def infer_output(y: TracedValue) -> tuple[TracedValue, OutputLayout]:
    """The output with the `Last` or `Flatten` that its shape implies, and its layout."""
    window, shape = y.window, y.shape
    if window.steps > 1 or y.index.dim() < 3:
        y = y.infer_last()
    squeezed_head_on_every_step = shape.width == 1 and shape.steps == window.steps
    if y.index.shape == (BATCH, shape.size) and not squeezed_head_on_every_step:
        y = y.infer_flatten()

    full = y.full_index[:, 0] if y.shape.flat else y.full_index
    for axes in permutations(range(full.dim())):
        if y.index.flatten().equal(full.permute(axes).flatten()):
            outer = math.prod(full.shape[axis] for axis in axes[: axes.index(0)])
            sizes = list(y.index.shape)
            sizes[next(i for i in range(len(sizes)) if math.prod(sizes[: i + 1]) > outer)] = -1
            return y, OutputLayout(axes, tuple(sizes))
    raise UnsupportedModel(
        "its output picks or reorders the last layer's values, but a network returns all of them, "
        "for every step or for the last"
    )

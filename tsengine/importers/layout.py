"""The axis order of a model's input and output, relative to the engine's [batch, steps, width]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np
import torch
from torch import Tensor

from tsengine.backends.reference.indexing import with_future
from tsengine.errors import InputError, check_choice
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.graph.nodes import Ids
from tsengine.importers.trace.index import BATCH, decode
from tsengine.layers.architecture import Role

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


@dataclass(frozen=True)
class InputLayout:
    """How a model takes the engine's input, [batch, window + future_steps, channels]: as a window,
    and with `future_steps` as a second argument that holds the `known` channels after it."""

    layout: Layout
    window: int
    channels: int
    future_layout: Layout = "BTC"
    future_steps: int = 0
    known: tuple[int, ...] = ()

    @classmethod
    def of(cls, inputs: Sequence[Tensor], layout: Layout, roles: Sequence[Role] | None) -> Self:
        x, *others = inputs
        batch, window, channels = to_engine(x, layout).shape
        if not others:
            return cls(layout, window, channels)
        known = tuple(channel for channel, role in enumerate(roles or ()) if role == "future")
        (future,) = others
        future_layout: Layout = layout if future.dim() == x.dim() else "BT"
        if roles is None or len(roles) != channels or not known:
            raise InputError(
                f"a second input holds known inputs after the window, so roles must name each of "
                f"the window's {channels} channels, and those as 'future'; got {roles}"
            )
        fits = future.dim() == len(future_layout) and future.dtype == x.dtype
        if not fits or to_engine(future, future_layout).shape[::2] != (batch, len(known)):
            raise InputError(
                f"the second input must hold {len(known)} known channel(s) for {batch} sequences, "
                f"in the dtype and layout of the first ({x.dtype}, {layout!r}); "
                f"got {future.dtype} of shape {list(future.shape)}"
            )
        steps = to_engine(future, future_layout).shape[1]
        return cls(layout, window, channels, future_layout, steps, known)

    def join(self, inputs: Sequence[Tensor], rows: int) -> Tensor:
        """The engine's input, from the first `rows` sequences of the model's."""
        parts = map(to_engine, inputs, (self.layout, self.future_layout))
        x, *future = (part[:rows] for part in parts)
        return with_future(x, self.known, *future) if future else x

    def split(self, x: Tensor) -> list[Tensor]:
        """The model's inputs, each a contiguous copy, from the engine's."""
        parts = [from_engine(x[:, : self.window], self.layout)]
        if self.future_steps:
            parts.append(from_engine(x[:, self.window :, list(self.known)], self.future_layout))
        return [part.clone(memory_format=torch.contiguous_format) for part in parts]


@dataclass(frozen=True)
class OutputLayout:
    """The model's output is the engine's, transposed if `time_last`, with `outer` parts of each
    sequence before the batch axis, and then reshaped to `shape`."""

    shape: tuple[int, ...]  # -1 on the axis that grows with the batch
    outer: int = 1
    time_last: bool = False

    @property
    def reorders(self) -> bool:
        return self.time_last or self.outer > 1

    def apply(self, y: Tensor) -> Tensor:
        y = y.mT if self.time_last else y
        if self.outer > 1:
            y = y.reshape(len(y), self.outer, -1).transpose(0, 1)
        return y.reshape(self.shape)


def split_output(index: Tensor) -> tuple[Ids, OutputLayout]:
    """The ids of one sequence's output, without axes of size 1, and where the batch axis is."""
    ids, sequences = decode(index)
    if not sequences.any():
        raise UnsupportedModel("its output does not depend on its input")
    inner = int((sequences == 2).argmax() - (sequences == 1).argmax())
    if inner <= 0 or ids.size % (BATCH * inner):
        raise UnsupportedModel("its output does not have a part for each sequence, in order")
    ids, sequences = (x.reshape(-1, BATCH, inner) for x in (ids, sequences))
    own = (sequences == 0) | (sequences == np.arange(1, BATCH + 1)[:, None])
    if not (own.all() and (ids == ids[:, :1]).all()):
        raise UnsupportedModel("what it computes differs between the sequences of a batch")
    shape = list(index.shape)
    axis = next(i for i in range(len(shape)) if math.prod(shape[: i + 1]) > len(ids))
    if shape[axis] % BATCH:
        raise UnsupportedModel(f"none of the axes of its output, {shape}, holds the batch")
    sizes = [size // BATCH if i == axis else size for i, size in enumerate(shape)]
    shape[axis] = -1
    return ids[:, 0].reshape([size for size in sizes if size > 1]), OutputLayout(
        tuple(shape), len(ids)
    )

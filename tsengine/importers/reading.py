"""What a torch module computes, in the engine's layers and the module's own tensors."""

from dataclasses import dataclass
from itertools import permutations
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from tsengine.importers.flow import Filled
from tsengine.importers.layout import Layout, OutputLayout
from tsengine.layers import Chain


class Stored(NamedTuple):
    """The module's parameter or buffer of this qualified name, permuted by `axes`."""

    name: str
    axes: tuple[int, ...]


#: "derived" is computed from the module's tensors, as by folding. "constant" never changes.
Source = Stored | Literal["derived", "constant"]


class Block(NamedTuple):
    """One of a layer's parameters, in the engine's shape."""

    value: Tensor
    source: Source


@dataclass(frozen=True)
class Reading:
    """In evaluation mode, `module(x)` is `output.apply(y)`, where y is what `chain` makes of
    `to_engine(x, layout).to(dtype)`."""

    chain: Chain  # its targets are the channels that a Skip adds, if there is one
    blocks: tuple[Block, ...]  # in the order of the engine's weights
    dtype: torch.dtype
    layout: Layout
    output: OutputLayout
    #: Parameters and buffers that are no block's source. The reading holds while they keep their
    #: values: they were folded, or were found to be zero.
    assumed: frozenset[str]
    #: The module computes something else in training mode.
    mode_dependent: bool
    #: It cuts the gradient somewhere between its input and its result.
    detached: bool
    #: It returns final recurrent states after its result.
    returns_state: bool

    def weights(self, like: Tensor) -> Tensor:
        """The blocks as one model's weights, [1, parameters], on the dtype and device of `like`."""
        values = [block.value.detach().to(like).flatten() for block in self.blocks]
        return torch.cat([like.new_empty(0), *values])[None]


def list_blocks(
    chain: Chain, layers: tuple[Filled, ...], stored: dict[str, Tensor]
) -> tuple[Block, ...]:
    return tuple(
        Block(value, "constant" if filled.stand_in == "identity" else _source(value, stored))
        for stage, filled in zip(chain.stages, layers, strict=True)
        for value in map(filled.weights.__getitem__, stage.parameters)
    )


def _source(value: Tensor, stored: dict[str, Tensor]) -> Source:
    for name, tensor in stored.items():
        if tensor.data_ptr() == value.data_ptr():
            for axes in permutations(range(tensor.dim())):
                if _geometry(tensor.permute(axes)) == _geometry(value):
                    return Stored(name, axes)
    return "derived"


def _geometry(tensor: Tensor) -> list[tuple[int, int]]:
    """Each axis's size and stride, where the stride of a single element is arbitrary."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return [(size, stride if size > 1 else 0) for size, stride in axes]

"""What a model computes, in the engine's layers and, where it can be, its own tensors."""

from dataclasses import dataclass
from itertools import permutations
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from tsengine.importers.folding import fold_forward
from tsengine.importers.layout import Layout, OutputLayout, settle
from tsengine.importers.traced_value import TracedValue
from tsengine.layers import Chain


class TensorRef(NamedTuple):
    """The module's parameter or buffer of this qualified name, permuted by `axes`."""

    name: str
    axes: tuple[int, ...]


#: "derived" is computed from the module's tensors, as by folding.
Source = TensorRef | Literal["derived"]


class ImportedWeight(NamedTuple):
    """One of a layer's parameters, in the engine's shape."""

    value: Tensor
    source: Source


@dataclass(frozen=True)
class ImportedModel:
    """In evaluation mode, `module(x)` is `output.apply(y)`, where y is what `chain` makes of
    `to_engine(x, layout).to(dtype)`."""

    chain: Chain  # its targets are the channels that a Skip adds, if there is one
    blocks: tuple[ImportedWeight, ...]  # in the order of the engine's weights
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

    def weights(self, like: Tensor) -> Tensor:
        """The blocks as one model's weights, [1, parameters], on the dtype and device of `like`."""
        values = [block.value.detach().to(like).flatten() for block in self.blocks]
        return torch.cat([like.new_empty(0), *values])[None]


def conclude(
    y: TracedValue, layout: Layout, dtype: torch.dtype, stored: dict[str, Tensor]
) -> ImportedModel:
    """The reading of a model whose result is `y`, and which has used the tensors in `stored`."""
    y, output = settle(y)
    layers = fold_forward(y.layers)
    chain = Chain(y.window.steps, y.window.width, [filled.layer for filled in layers], y.targets)
    blocks = tuple(
        ImportedWeight(value, _source(value, stored))
        for stage, filled in zip(chain.stages, layers, strict=True)
        for value in map(filled.weights.__getitem__, stage.parameters)
    )
    sources = {block.source.name for block in blocks if isinstance(block.source, TensorRef)}
    return ImportedModel(
        chain,
        blocks,
        dtype,
        layout,
        output,
        assumed=frozenset(stored.keys() - sources),
        mode_dependent=y.mode_dependent,
        detached=y.detached,
    )


def _source(value: Tensor, stored: dict[str, Tensor]) -> Source:
    for name, tensor in stored.items():
        if tensor.data_ptr() == value.data_ptr():
            for axes in permutations(range(tensor.dim())):
                if _geometry(tensor.permute(axes)) == _geometry(value):
                    return TensorRef(name, axes)
    return "derived"


def _geometry(tensor: Tensor) -> list[tuple[int, int]]:
    """Each axis's size and stride, where the stride of a single element is arbitrary."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return [(size, stride if size > 1 else 0) for size, stride in axes]

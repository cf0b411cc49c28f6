"""A model as a chain of tsengine layers, with the tensor that each weight comes from."""

from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import torch
from torch import Tensor

from tsengine.importers.folding import fold_into_next
from tsengine.importers.layout import Layout, OutputLayout, infer_output
from tsengine.importers.traced_value import TracedValue
from tsengine.layers import Graph


class TensorRef(NamedTuple):
    """The module's parameter or buffer of this qualified name, permuted by `axes`."""

    name: str
    axes: tuple[int, ...]


class ImportedWeight(NamedTuple):
    """One of a layer's parameters, in the engine's shape."""

    value: Tensor
    source: TensorRef | None  # None if it is computed from other tensors, as by folding


@dataclass(frozen=True)
class ImportedModel:
    """In evaluation mode, `module(x)` is `output.apply(y)`, where y is what `chain` makes of
    `to_engine(x, layout).to(dtype)`."""

    chain: Graph  # its targets are the channels that a Skip adds, if there is one
    blocks: tuple[ImportedWeight, ...]  # in the order of the engine's weights
    dtype: torch.dtype
    layout: Layout
    output: OutputLayout
    #: Parameters and buffers that were folded, or found to be zero. The import is valid only
    #: while they keep their values.
    constants: frozenset[str]
    mode_dependent: bool  # it differs between training and evaluation mode
    detached: bool  # it stops the gradient somewhere between input and output

    def weights(self, like: Tensor) -> Tensor:
        """The blocks as one model's weights, [1, parameters], on the dtype and device of `like`."""
        values = [block.value.detach().to(like).flatten() for block in self.blocks]
        return torch.cat([like.new_empty(0), *values])[None]


def from_trace(
    y: TracedValue, layout: Layout, dtype: torch.dtype, stored: dict[str, Tensor]
) -> ImportedModel:
    """The model whose output is `y`. `stored` has the parameters and buffers that it used."""
    y, output = infer_output(y)
    y = replace(y, layers=fold_into_next(y.layers))
    blocks = tuple(
        ImportedWeight(value, _source(value, stored))
        for stage, weighted in zip(y.chain.stages, y.layers, strict=True)
        for value in map(weighted.weights.__getitem__, stage.parameters)
    )
    sources = {block.source.name for block in blocks if block.source is not None}
    constants = frozenset(stored.keys() - sources)
    return ImportedModel(
        y.chain, blocks, dtype, layout, output, constants, y.mode_dependent, y.detached
    )


def _source(value: Tensor, stored: dict[str, Tensor]) -> TensorRef | None:
    for name, tensor in stored.items():
        if tensor.data_ptr() == value.data_ptr():
            for axes in permutations(range(tensor.dim())):
                if _geometry(tensor.permute(axes)) == _geometry(value):
                    return TensorRef(name, axes)
    return None


def _geometry(tensor: Tensor) -> list[tuple[int, int]]:
    """Each axis's size and stride, where the stride of a single element is arbitrary."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return [(size, stride if size > 1 else 0) for size, stride in axes]

"""A model as tsengine layers, with the tensors that each weight comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from tsengine.engine.origin import Piece, flat_parts
from tsengine.importers.layout import InputLayout, OutputLayout
from tsengine.layers import Graph


class ImportedWeight(NamedTuple):
    """One of a layer's weights, in the engine's shape."""

    value: Tensor
    pieces: tuple[Piece, ...]  # what of it the model holds as it is; offsets count from its start


@dataclass(frozen=True)
class ImportedModel:
    """In evaluation mode, `model(*inputs.split(x))` is `output.apply(y)`, where y is what `graph`
    makes of `x.to(dtype)`."""

    graph: Graph
    layer_weights: tuple[dict[str, ImportedWeight], ...]  # a tied layer has none
    dtype: torch.dtype
    precision: torch.dtype  # the coarsest that the model computes in
    inputs: InputLayout
    output: OutputLayout
    class_channels: tuple[int, ...]  # those that hold class numbers, for an `Embedding`
    weight_norms: dict[str, tuple[str, tuple[int, ...]]]  # as in `Origin`
    computed: tuple[str, ...]  # as in `Origin`
    assumed: frozenset[str]  # as in `Origin`
    added_channels: tuple[int, ...]  # by a residual, for each value of the forecast

    @property
    def blocks(self) -> list[ImportedWeight]:
        """In the order of the engine's weights."""
        placed = zip(self.graph.layer_parameters, self.layer_weights, strict=True)
        by_offset = {specs[name].offset: w for specs, own in placed for name, w in own.items()}
        return [by_offset[offset] for offset in sorted(by_offset)]

    def reading_from(self, tensors: Mapping[str, Tensor]) -> Self:
        """The same layers, with new values from these of the model's tensors."""

        def reread(weight: ImportedWeight) -> ImportedWeight:
            flat = weight.value.flatten().clone()
            for piece in weight.pieces:
                if piece.tensor in tensors:
                    source = flat_parts(tensors[piece.tensor].detach().cpu().contiguous())
                    flat[piece.offset : piece.offset + piece.size] = source[piece.positions()]
            return weight._replace(value=flat.view(weight.value.shape))

        layers = ({name: reread(w) for name, w in own.items()} for own in self.layer_weights)
        return replace(self, layer_weights=tuple(layers))

    def weights(self, like: Tensor) -> Tensor:
        """One model's weights, [1, parameters], on the dtype and device of `like`."""
        values = [block.value.to(like).flatten() for block in self.blocks]
        return torch.cat([like.new_empty(0), *values])[None]

"""A module's own tensors as the engine's row of weights."""

from collections.abc import Sequence
from itertools import permutations

import torch
from torch import Tensor

from tsengine.backends.torch_private import flatten_tensors
from tsengine.importers.imported_model import ImportedModel, ImportedWeight
from tsengine.nn.eligibility import weights_fit

Source = tuple[Tensor, tuple[int, ...] | None] | None


class Gather:
    """`sources` has the result of `source_of` for each block."""

    def __init__(
        self, reading: ImportedModel, sources: Sequence[Source], device: torch.device
    ) -> None:
        like = torch.empty(0, dtype=reading.dtype, device=device)
        self._pieces = [
            source or (block.value.to(like).contiguous(), None)
            for block, source in zip(reading.blocks, sources, strict=True)
        ]
        self._sources = [tensor for tensor, _ in self._pieces]
        # Flattening costs more than joining. So flat views are kept, which hold for as long as
        # their sources stay where they are in memory.
        self._views: list[Tensor] = []
        plain = all(axes is None and tensor.is_contiguous() for tensor, axes in self._pieces)
        if plain and weights_fit(self._sources, like):
            self._views = [tensor.detach().view(1, -1) for tensor in self._sources]
        self._addresses = list(map(Tensor.data_ptr, self._views))

    def __call__(self, like: Tensor) -> Tensor | None:
        """[1, parameters], through which gradients reach the module's parameters. None if those
        are no longer plain tensors of the dtype and device of `like`, which are the reading's."""
        if not torch.is_grad_enabled() and self._views_hold():
            return torch.cat(self._views, 1)
        if not weights_fit(self._sources, like):
            return None
        blocks = [tensor if axes is None else tensor.permute(axes) for tensor, axes in self._pieces]
        return flatten_tensors(blocks).unsqueeze(0)

    def _views_hold(self) -> bool:
        return (
            bool(self._views)
            and list(map(Tensor.data_ptr, self._sources)) == self._addresses
            and all(map(Tensor.is_contiguous, self._sources))
        )


def source_of(reading: ImportedModel, block: ImportedWeight, stored: dict[str, Tensor]) -> Source:
    """The module's tensor that a block is, with its permutation if it needs one."""
    if len(block.pieces) != 1 or (piece := block.pieces[0]).tensor in reading.weight_norms:
        return None
    tensor = stored[piece.tensor]
    if tensor.is_complex() or not tensor.numel() == piece.size == block.value.numel():
        return None
    at, own = piece.positions(), torch.arange(piece.size, device="cpu").view(tensor.shape)
    for axes in permutations(range(tensor.dim())):
        if own.permute(axes).flatten().equal(at):
            return tensor, None if own.flatten().equal(at) else axes
    return None

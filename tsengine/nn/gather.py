"""A module's own tensors as the engine's row of weights."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from tsengine.backends.torch_private import flatten_tensors
from tsengine.importers.imported_model import ImportedModel, ImportedWeight, TensorRef
from tsengine.nn.eligibility import weights_fit


class Gather:
    """`stored` holds the module's parameters and buffers, by qualified name."""

    def __init__(
        self, reading: ImportedModel, stored: dict[str, Tensor], device: torch.device
    ) -> None:
        like = torch.empty(0, dtype=reading.dtype, device=device)
        self._pieces = [_piece(block, stored, like) for block in reading.blocks]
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


def _piece(
    block: ImportedWeight, stored: dict[str, Tensor], like: Tensor
) -> tuple[Tensor, tuple[int, ...] | None]:
    """The tensor that a block is gathered from, and its permutation if it needs one."""
    if not isinstance(block.source, TensorRef):
        return block.value.detach().to(like).contiguous(), None
    name, axes = block.source
    tensor = stored[name]
    return tensor, None if ascends([axis for axis in axes if tensor.shape[axis] > 1]) else axes


def ascends(numbers: Sequence[int]) -> bool:
    return all(a < b for a, b in pairwise(numbers))

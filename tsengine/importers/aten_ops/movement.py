"""Ops that copy values to other places. Each runs on the index as it would on the values."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tsengine.backends.torch_private import tree_leaves, tree_map_only
from tsengine.importers.aten_ops.comparisons import where
from tsengine.importers.aten_ops.products import embedding
from tsengine.importers.errors import UnsupportedModel, require
from tsengine.importers.trace.index import Operand, as_index, is_index

#: By name, the positions of the arguments that hold the values.
MOVES = {
    **dict.fromkeys(("cat", "stack", "clone", "flip", "roll", "repeat", "tril", "triu"), (0,)),
    **dict.fromkeys(("index_select", "gather", "take", "im2col", "diag_embed"), (0,)),
    **dict.fromkeys(("pixel_shuffle", "pixel_unshuffle", "lift_fresh_copy"), (0,)),
    **{f"{mode}_pad{n}d": (0,) for mode in ("replication", "reflection") for n in (1, 2, 3)},
    **dict.fromkeys(("upsample_nearest1d", "_upsample_nearest_exact1d"), (0,)),
    **dict.fromkeys(("complex", "slice_scatter", "select_scatter"), (0, 1)),
    "index_copy": (0, 3),
    "scatter.src": (0, 3),
}


def move(name: str, *args: Any, **kwargs: Any) -> Any:
    values = MOVES[name]
    _require_constant([x for i, x in enumerate(args) if i not in values], kwargs)
    moved = [tree_map_only(Tensor, as_index, x) if i in values else x for i, x in enumerate(args)]
    return getattr(torch.ops.aten, name.partition(".")[0])(*moved, **kwargs)


def index(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    first, *others = indices
    if x.dim() == 2 and not others and first is not None and is_index(first):
        return embedding(x, first)
    _require_constant(indices)
    picked: Tensor = torch.ops.aten.index(x, indices)
    return picked


def index_put(
    x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    require(accumulate=(accumulate, False))
    mask, *others = indices
    is_mask = mask is not None and is_index(mask) and mask.shape == x.shape
    if mask is not None and is_mask and not others and values.numel() == 1:
        return where(mask, values, x)
    _require_constant(indices)
    written: Tensor = torch.ops.aten.index_put(as_index(x), indices, as_index(values))
    return written


def fill(x: Tensor, value: Operand = 0, non_blocking: bool = False) -> Tensor:
    """`fill_`, `zero_` and `copy_`."""
    return as_index(value).expand(x.shape)


def constant_pad(x: Tensor, sides: list[int], value: float = 0) -> Tensor:
    return functional.pad(x, sides, value=float(as_index(value)))


def _require_constant(*arguments: Any) -> None:
    if any(map(is_index, tree_leaves(arguments))):
        raise UnsupportedModel("the positions that it takes are computed, and must be constants")

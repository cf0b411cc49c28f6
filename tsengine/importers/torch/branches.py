"""Branches that one traced call does not take, and that a comparison of values may not show."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.torch import tracing

_LARGE_BATCH = 2**16
#: Tracing never touches the large batch, but it must be allocated.
_MOST_VALUES = 2**25


def require_none(module: nn.Module, program: ExportedProgram, probe: Tensor, axis: int) -> None:
    """Traces again, without gradients and on a large batch, and refuses if the graph is another."""
    shape, small = list(probe.shape), probe.shape[axis]
    shape[axis] = large = max(small, min(_LARGE_BATCH, _MOST_VALUES * small // probe.numel()))
    with torch.no_grad():
        other = tracing.export(module, probe.new_empty(shape))

    def agree(a: Any, b: Any) -> bool:
        """An argument may grow with the batch, as the size of a view does."""
        return bool(a == b or (type(a) is type(b) is int and a * large == b * small))

    first, second = _words(program), _words(other)
    if len(first) != len(second) or not all(map(agree, first, second)):
        raise UnsupportedModel(
            f"it does something else on a batch of {large} without gradients than on one of "
            f"{small} with them: it branches on the batch size, or on whether gradients are on"
        )


def _words(program: ExportedProgram) -> list[Any]:
    """Each operation, followed by its arguments."""
    return [
        word.name if isinstance(word, Node) else word
        for node in program.graph.nodes
        for word in (node.target, *tree_leaves((node.args, node.kwargs)))
    ]

"""Checks for what one trace of a module cannot show: kept state, randomness and branches."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Node

from tsengine.backends.torch_private import tree_leaves
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.torch.tracing import call, export, private_copy
from tsengine.importers.verify import check_output, expected_output, random_input, verify

_SINGLE_SEQUENCES = 4
_LARGE_BATCH = 2**16
#: Tracing never reads the large batch, but it must be allocated.
_MAX_VALUES = 2**25


def verify_module(model: ImportedModel, module: nn.Module, example: Tensor) -> None:
    """Raises UnsupportedModel unless `module` is deterministic and matches the imported model."""
    run = partial(call, private_copy(module))
    if not _identical(run(example).clone(), run(example)):
        raise UnsupportedModel(
            "two calls on the same input differ, so it keeps a state or draws random numbers"
        )
    verify(model, run, example, model.dtype)

    # A batch of one often has a branch of its own, as around a batch norm.
    x = random_input(model, example, _SINGLE_SEQUENCES, 1.0)
    _, _, magnitude = expected_output(model, x)  # of them all, as one may be near zero by chance
    for single in x.split(1, model.layout.index("B")):
        try:
            output = run(single.contiguous())
        except UnsupportedModel:  # it does not run at this size, so there is nothing to compare
            return
        check_output(model, single, output, model.dtype, magnitude)


def differs_in_training(module: nn.Module, x: Tensor) -> bool:
    """Detects a branch on `self.training`, which leaves no sign in the graph."""
    clone = private_copy(module)
    evaluated = call(clone, x).clone()
    clone.train()
    try:
        return not _identical(call(clone, x), evaluated)
    except UnsupportedModel:  # as when training needs a second argument
        return True


def check_branches(module: nn.Module, program: ExportedProgram, probe: Tensor, axis: int) -> None:
    """Traces again, without gradients and on a large batch, and raises if the graph changes."""
    shape, small = list(probe.shape), probe.shape[axis]
    shape[axis] = large = max(small, min(_LARGE_BATCH, _MAX_VALUES * small // probe.numel()))
    with torch.no_grad():
        other = export(module, probe.new_empty(shape))

    def match(a: Any, b: Any) -> bool:
        """An argument may grow with the batch, as the size of a view does."""
        return bool(a == b or (type(a) is type(b) is int and a * large == b * small))

    first, second = _tokens(program), _tokens(other)
    if len(first) != len(second) or not all(map(match, first, second)):
        raise UnsupportedModel(
            f"its graph for a batch of {large} without gradients is not that for one of {small} "
            "with them: it branches on the batch size, or on whether gradients are enabled"
        )


def _tokens(program: ExportedProgram) -> list[Any]:
    """Each op, followed by its arguments."""
    return [
        token.name if isinstance(token, Node) else token
        for node in program.graph.nodes
        for token in (node.target, *tree_leaves((node.args, node.kwargs)))
    ]


def _identical(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.allclose(b, rtol=0, atol=0, equal_nan=True)

"""Runs and exports a module, without side effects on it or on the process."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from tsengine.backends.torch_private import tree_leaves
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.torch.closures import rebind


def private_copy(module: nn.Module) -> nn.Module:
    """A copy in evaluation mode, since both calling and exporting a module can change it."""
    # deepcopy fails on a non-leaf tensor, such as a state kept from the last training step.
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in tree_leaves(vars(part))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        clone = copy.deepcopy(module, memo)
        rebind(memo)
    except Exception as error:
        raise UnsupportedModel(f"tracing needs a copy, and deepcopy fails: {error}") from error
    clone.eval()
    return clone


def call(module: nn.Module, x: Tensor) -> Tensor:
    """The module's first output."""
    try:
        results = tree_leaves(module(x.clone()))
    except Exception as error:
        raise UnsupportedModel(
            f"it fails on an input of shape {list(x.shape)} and dtype {x.dtype} ({error}). It must "
            "take the example alone, at any batch size, and keep no state between calls"
        ) from error
    if not results or not isinstance(results[0], Tensor):
        raise UnsupportedModel("it does not return a tensor")
    return results[0]


def export(module: nn.Module, x: Tensor) -> ExportedProgram:
    # It loads sympy, which takes most of a second, and users of `te.nn` alone need not wait.
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    clone = private_copy(module)
    try:
        with _quiet():
            return torch.export.export(clone, (x,), strict=False)
    except GuardOnDataDependentSymNode as error:
        raise UnsupportedModel("it branches on the values in a tensor") from error
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise UnsupportedModel(f"torch.export cannot trace it: {reason}") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """torch.export prints and logs the graph of a failed trace, but our error says enough."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.ERROR))
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            # torch's own recurrent modules trigger this.
            warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
            yield
    finally:
        logging.disable(level)

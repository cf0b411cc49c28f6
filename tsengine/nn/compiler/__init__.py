"""The backend of `torch.compile(model, backend="tsengine")`.

Dynamo's guards decide whether a graph still stands for the Python. This package only ever sees
that graph: `segments` cuts it up, and `plan` says what runs on the engine for one size of input.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tsengine.errors import InputError
from tsengine.nn.compiler import dynamo
from tsengine.nn.compiler.fx_graphs import Function
from tsengine.nn.compiler.segments import compile_graph
from tsengine.nn.compiler.session import observing, warn_of_nothing_fused

__all__ = ["backend", "compile_function", "observing", "warn_of_nothing_fused"]


def backend(graph: GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Function:
    if settings:
        raise InputError(f"the backend 'tsengine' takes no mode or options, got {settings}")
    return compile_graph(graph, dynamo.session_of(graph))


def compile_function(function: Function) -> Function:
    """`torch.compile` with this backend, which leaves no setting of the process changed."""
    with dynamo.keeping_defaults():
        return torch.compile(function, backend=backend)


dynamo.install(backend)

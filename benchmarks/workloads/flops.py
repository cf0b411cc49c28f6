"""The multiply-adds and the memory traffic of a workload, for its roofline.

They are those that are left after the engine's passes.
"""

from operator import attrgetter
from typing import NamedTuple

import torch

from tsengine.backends.cpu.plans import EPILOGUES
from tsengine.backends.passes import Passes, optimize, optimize_rollout
from tsengine.layers import Graph
from tsengine.layers.recurrent import Recurrent
from tsengine.layers.stages import Stage

_PASSES = Passes(EPILOGUES)


class Work(NamedTuple):
    multiply_adds: int
    values: int  # each read or written once
    dtype: torch.dtype = torch.float32

    @property
    def bytes(self) -> int:
        return self.values * self.dtype.itemsize


def multiply_adds(graph: Graph) -> int:
    """Of one forward pass."""
    return optimize(graph, _PASSES).graph.multiply_adds


def with_backward(graph: Graph, to_input: bool = False) -> int:
    """Each product is done again for its weights' gradient, and for its input's if that has one."""
    graph = optimize(graph, _PASSES, backward=True).graph
    first = [s for s in graph.stages[1:] if s.sources and not graph.stages[s.sources[0]].trainable]
    return 3 * graph.multiply_adds - (0 if to_input else sum(map(_from_input, first)))


def _from_input(stage: Stage) -> int:
    if isinstance(stage.layer, Recurrent):
        return stage.parameters["weight_ih"].size * stage.input.steps
    return stage.multiply_adds


def sliding_rollout(graph: Graph, steps: int, shared: bool) -> int:
    program = optimize_rollout(graph, _PASSES, steps, 1, False, shared)
    return program.total(attrgetter("multiply_adds"), steps, 1)


def carried_rollout(graph: Graph, history: int, steps: int) -> int:
    """`graph` is one step. Its own count starts from a state of zeros, so it lacks a product."""
    recurrent = [stage for stage in graph.stages if stage.state_size]
    from_state = sum(stage.parameters["weight_hh"].size for stage in recurrent)
    read = from_state + sum(stage.multiply_adds for stage in recurrent)
    return (history - 1) * read + steps * (from_state + graph.multiply_adds)

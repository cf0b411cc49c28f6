"""The definition of a forward pass through a graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from tsengine.backends.reference.layers import Weights, apply, recur
from tsengine.layers import Graph
from tsengine.layers.base import weight_views
from tsengine.layers.recurrent import Recurrent
from tsengine.layers.stages import Stage

#: (position, inputs, its part of the state or None) -> its output, and its final state or None.
RunStage = Callable[[int, list[Tensor], Tensor | None], tuple[Tensor, Tensor | None]]


def run_graph(
    graph: Graph, x: Tensor, weights: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The output [N, steps, width] and the final state [N, state size]."""

    def run(
        position: int, inputs: list[Tensor], own: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        stage = graph.stages[position]
        return run_stage(stage, stage_weights(stage, weights), inputs, own)

    return run_stages(graph, x, state, run)


def run_stages(
    graph: Graph, x: Tensor, state: Tensor | None, run: RunStage
) -> tuple[Tensor, Tensor]:
    """As `run_graph`, by any means of running a stage. One without sources is given `x`."""
    if state is None:
        state = x.new_zeros(x.shape[0], graph.state_size)
    last_readers = graph.last_readers()
    values, finals, taken = {0: x}, list[Tensor](), 0
    for position, stage in list(enumerate(graph.stages))[1:]:
        own = state[:, taken : taken + stage.state_size] if stage.state_size else None
        inputs = [values[source] for source in stage.sources] or [x]
        values[position], final = run(position, inputs, own)
        if own is not None and final is not None:
            finals, taken = [*finals, final], taken + stage.state_size
        values = {i: y for i, y in values.items() if last_readers[i] > position}
    return values[len(graph.stages) - 1], torch.cat(finals, dim=1) if finals else state


def stage_weights(stage: Stage, weights: Tensor) -> Weights:
    """Views of `weights` [N or 1, parameters]. No gradient reaches the fixed ones."""
    views = weight_views(stage.parameters, weights).items()
    return {name: w.detach() if stage.parameters[name].fixed else w for name, w in views}


def run_stage(
    stage: Stage, w: Weights, inputs: list[Tensor], state: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    if isinstance(stage.layer, Recurrent):
        x, *given = inputs
        return recur(stage.layer, w, x, torch.cat(given, dim=2)[:, 0] if state is None else state)
    return apply(stage.layer, w, *inputs), None

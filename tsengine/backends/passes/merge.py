"""Merges each run of slices, transposes and joins into one `Gather`, and equal stages into one."""

from collections.abc import Hashable

import numpy as np

from tsengine.backends.passes.rewriter import Rewriter
from tsengine.layers import Gather, Graph
from tsengine.layers.gather import ZEROS
from tsengine.layers.stages import Stage


def merge(graph: Graph, stateful: bool = False) -> Graph:
    new, consumers = Rewriter(graph), graph.consumers()
    seen: dict[Hashable, int] = {}
    for position, stage in list(enumerate(graph.stages))[1:]:
        layer, sources = stage.layer, [new.moved[source] for source in stage.sources]
        for number, source in enumerate(stage.sources):
            inner = new.stages[sources[number]]
            if not (isinstance(layer, Gather) and isinstance(inner.layer, Gather)):
                continue
            # A view of a copy that others read too costs nothing, where a second copy would.
            if inner.is_view or not stage.is_view or len(consumers[source]) == 1:
                layer = _through(layer, number, inner, len(sources))
                sources += inner.sources
        own_state = position if stateful and stage.state_size else None
        key = (layer, *sources, *stage.parameters.values(), own_state)
        if key not in seen:
            seen[key] = new.add(layer, sources, stage.parameters)
        new.moved[position] = seen[key]
    return new.finish(stateful=stateful)


def _through(outer: Gather, number: int, inner: Stage, first: int) -> Gather:
    """`outer`, reading the inputs of `inner` as numbers `first` onward, in place of `number`."""
    assert isinstance(inner.layer, Gather)
    if inner.is_view:  # it may be too large to index
        view = inner.layer.runs[0]
        runs = (
            run._replace(input=first + view.input, start=view.start + run.start)
            if run.input == number
            else run
            for run in outer.runs
        )
        return outer.with_options(runs=tuple(runs))
    index = outer.index.copy()
    own = index[0] == number
    inputs, positions = inner.layer.index.reshape(2, -1)[:, index[1][own]]
    index[0][own], index[1][own] = np.where(inputs == ZEROS, ZEROS, first + inputs), positions
    return Gather.of(index)

"""Merges each run of slices, transposes and joins into one `Gather`, and equal stages into one."""

from collections.abc import Hashable

import numpy as np

from tsengine.backends.passes.rewriter import Rewriter
from tsengine.layers import Constant, Gather, Graph
from tsengine.layers.gather import ZEROS

#: By the number of an input: the `Gather` that gives it, and the number of that one's first input.
Inner = dict[int, tuple[Gather, int]]


def merge(graph: Graph, stateful: bool = False) -> Graph:
    new, consumers = Rewriter(graph), graph.consumers()
    seen: dict[Hashable, int] = {}
    for position, stage in list(enumerate(graph.stages))[1:]:
        layer, sources = stage.layer, [new.moved[source] for source in stage.sources]
        if isinstance(layer, Gather):
            views, copies = Inner(), Inner()
            for number, source in enumerate(stage.sources):
                inner = new.stages[sources[number]]
                # A view of a copy that others read too costs nothing, where a second copy would.
                pays = inner.is_view or not stage.is_view or len(consumers[source]) == 1
                if isinstance(inner.layer, Gather) and pays:
                    (views if inner.is_view else copies)[number] = inner.layer, len(sources)
                    sources += inner.sources
            layer = _through_copies(_through_views(layer, views), copies)
        own_state = position if stateful and stage.state_size else None
        spelling = repr(layer.values) if isinstance(layer, Constant) else None  # as 0.0 == -0.0
        key = (layer, spelling, *sources, *stage.parameters.values(), own_state)
        if key not in seen:
            seen[key] = new.add(layer, sources, stage.parameters)
        new.moved[position] = seen[key]
    return new.finish(stateful=stateful)


def _through_views(outer: Gather, views: Inner) -> Gather:
    """`outer`, reading what these views read. It needs no index, which could be huge."""
    runs = list(outer.runs)
    for rank, run in enumerate(runs):
        if run.input in views:
            inner, first = views[run.input]
            view = inner.runs[0]
            runs[rank] = run._replace(input=first + view.input, start=view.start + run.start)
    return outer.with_options(runs=tuple(runs))


def _through_copies(outer: Gather, copies: Inner) -> Gather:
    """`outer`, reading what these copies read."""
    if not copies:
        return outer
    index = outer.index
    for number, (inner, first) in copies.items():
        own = index[0] == number
        inputs, positions = inner.index_at(index[1][own])
        index[0][own], index[1][own] = np.where(inputs == ZEROS, ZEROS, first + inputs), positions
    return Gather.of(index)

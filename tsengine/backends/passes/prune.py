"""Computes only the stages and the steps that the output depends on.

A dilated convolution under a head on the last step, for one, becomes a strided one on few steps.
"""

from tsengine.backends.passes.rewriter import Rewriter
from tsengine.layers import Graph


def prune(graph: Graph, stateful: bool = False) -> Graph:
    new, cuts = Rewriter(graph), graph.restrictions(stateful)
    held = {0: range(graph.input.steps)}
    for position in sorted(cuts.keys() - {0}):
        stage, (layer, needs, held[position]) = graph.stages[position], cuts[position]
        sources = [
            new.steps_of(new.moved[source], steps, held[source]) if steps else 0
            for source, steps in zip(stage.sources, needs, strict=True)
        ]
        new.moved[position] = new.add(layer, sources, stage.parameters)
    return new.finish(stateful=stateful)

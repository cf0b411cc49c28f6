"""Streaming convolutions: a rollout keeps each stage's earlier steps, and computes only the newest.

That is exact for a stage whose every step is the same function of the input, shifted in time: one
that touches no padding, and follows nothing that depends on the whole window. The graph must have
been pruned, since only the steps that matter need be free of padding.
"""

import sys

from tsengine.backends.passes.rewriter import Rewriter
from tsengine.layers import Gather, Graph
from tsengine.layers.streaming import RingBuffer, Taps

ALWAYS = sys.maxsize


def stream(graph: Graph) -> Graph:
    return _Streamer(graph).rewrite()


def leads(graph: Graph, carry: bool = False) -> list[int]:
    """For each stage, how many steps before a forecast it must start to run.

    With a lead of 0 it runs only when a forecast is made. What a carried state depends on has a
    lead of `ALWAYS`.
    """
    found = [ALWAYS if carry and stage.state_size else 0 for stage in graph.stages]
    for position, stage in reversed(list(enumerate(graph.stages))):
        lead = found[position] + (stage.layer.lag if isinstance(stage.layer, Taps) else 0)
        for source in stage.sources:
            found[source] = max(found[source], lead)
    return found


class _Streamer:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.new = graph, Rewriter(graph)
        #: For each stage that shifts with time, how much time lies between two of its steps.
        self.strides = {0: 1}
        #: Those of them that merely select from the input, where all their steps lie anyway.
        self.selections = {0}
        self.rings: dict[int, int] = {}

    def rewrite(self) -> Graph:
        for position, stage in list(enumerate(self.graph.stages))[1:]:
            steps = range(stage.output.steps)
            if stride := self._stride(position):
                self.strides[position], steps = stride, steps[-1:]
            if stride and isinstance(stage.layer, Gather) and self.selections >= {*stage.sources}:
                self.selections.add(position)
            else:
                self.new.moved[position] = self._compute(position, steps)
        last = len(self.graph.stages) - 1
        return self.new.finish(self._read(last, range(self.graph.output.steps)))

    def _stride(self, position: int) -> int | None:
        """The time between two steps of a stage, if each is the one before, shifted in time."""
        stage = self.graph.stages[position]
        if stage.output.steps == 1 or not stage.reads_input:
            return None
        steps = range(stage.output.steps)
        older, newer = (stage.layer.restrict(cut, stage.inputs) for cut in (steps[:-1], steps[1:]))
        if (older.layer, older.gives, newer.gives) != (newer.layer, steps[:-1], steps[1:]):
            return None
        times = set()
        for source, old, new in zip(stage.sources, older.needs, newer.needs, strict=True):
            shift = new.start - old.start
            if new != range(old.start + shift, old.stop + shift, old.step):
                return None
            if shift or self.graph.stages[source].reads_input:
                times.add(shift * self.strides.get(source, 0))
        return times.pop() if len(times) == 1 and min(times) > 0 else None

    def _compute(self, position: int, steps: range) -> int:
        stage = self.graph.stages[position]
        layer, needs, _ = stage.layer.restrict(steps, stage.inputs)
        pairs = zip(stage.sources, needs, strict=True)
        sources = [self._read(source, needed) if needed else 0 for source, needed in pairs]
        return self.new.add(layer, sources, stage.parameters)

    def _read(self, position: int, steps: range) -> int:
        """A new stage with these steps of an old one."""
        if position in self.selections - {0}:
            return self._compute(position, steps)
        if position == 0 or position not in self.strides:
            return self.new.steps_of(self.new.moved[position], steps)
        stride, newest = self.strides[position], self.graph.stages[position].output.steps - 1
        if steps[0] == newest:
            return self.new.moved[position]
        if position not in self.rings:
            ring = RingBuffer(newest * stride + 1)
            self.rings[position] = self.new.add(ring, [self.new.moved[position]])
        taps = Taps((newest - steps[0]) * stride, steps.step * stride, len(steps))
        return self.new.add(taps, [self.rings[position]])

"""Finds runs of stages that together are an affine function of their inputs."""

from collections.abc import Callable
from typing import NamedTuple

from tsengine.layers import (
    Activate,
    AvgPool,
    Conv1d,
    Dense,
    Detach,
    Elementwise,
    Gather,
    Graph,
    MaxPool,
    Reduce,
)
from tsengine.layers.stages import Stage


class LinearRun(NamedTuple):
    """Only the last of `members` is read by other stages."""

    members: list[int]
    sources: list[int]  # the stages outside it that it reads, other than constants


class LinearRuns:
    def __init__(self, graph: Graph) -> None:
        self.stages, self.consumers = graph.stages, graph.consumers()
        #: Values that nothing has rounded yet. Subtracting the last value or a constant from a
        #: large one is exact, and a folded matrix would lose the digits that this saves.
        exact = {0}
        for position, stage in enumerate(self.stages):
            if _keeps_digits(stage) and exact.issuperset(self._varying(stage)):
                exact.add(position)
        self.linear = {
            position
            for position, stage in enumerate(self.stages)
            if self._is_linear(stage) and (position not in exact or isinstance(stage.layer, Gather))
        }

    def over_window(self, last: int) -> LinearRun | None:
        """The longest run that ends at `last`, if it has more than one stage of arithmetic."""

        def accepts(stage: Stage) -> bool:
            """A pool after an activation is left to be fused, and to shrink the matrix."""
            layer, steps = stage.layer, stage.output.steps
            shrinks = isinstance(layer, AvgPool) and steps * layer.size <= stage.input.steps
            return not (shrinks and isinstance(self.stages[stage.sources[0]].layer, Activate))

        return self._as_run(self._members(last, accepts))

    def over_steps(self, last: int) -> LinearRun | None:
        """Likewise, of a `Dense` or `Conv1d` and of what then treats each of its steps alike."""
        stages = self.stages

        def accepts(stage: Stage) -> bool:
            alike = all(stages[x].reads_input or stages[x].output.steps == 1 for x in stage.sources)
            takes = stage.layer.per_step or isinstance(stage.layer, Conv1d)
            return takes and alike and stage.output.steps == stages[last].output.steps

        members = self._members(last, accepts)
        convs = [i for i in members if isinstance(stages[i].layer, Conv1d)]
        first = convs[-1:] or [i for i in members if isinstance(stages[i].layer, Dense)][:1]
        members = [i for i in members if first and i >= first[0]]
        read = {x for i in members[1:] for x in self._varying(stages[i])}
        return self._as_run(members) if read <= {*members} else None

    def _members(self, last: int, accepts: Callable[[Stage], bool]) -> list[int]:
        members, reached = set[int](), {last}
        while reached:
            reached.remove(position := max(reached))
            inside = position == last or members.issuperset(self.consumers[position])
            if inside and position in self.linear and accepts(self.stages[position]):
                members.add(position)
                reached.update(self.stages[position].sources)
        return sorted(members)

    def _as_run(self, members: list[int]) -> LinearRun | None:
        stages = [self.stages[position] for position in members]
        if sum(not isinstance(stage.layer, Gather) for stage in stages) < 2:
            return None
        if not any(map(_sums, stages)):
            return None
        read = {source for stage in stages for source in self._varying(stage)}
        return LinearRun(members, sorted(read - {*members}))

    def _varying(self, stage: Stage) -> list[int]:
        return [source for source in stage.sources if self.stages[source].reads_input]

    def _is_linear(self, stage: Stage) -> bool:
        varying = self._varying(stage)
        match stage.layer:
            case Elementwise("add" | "subtract") | Gather():
                return bool(varying)
            case Elementwise("multiply"):
                return len(varying) == 1
            case Elementwise("divide"):
                return varying == [stage.sources[0]]
        return bool(varying) and _sums(stage)


def _sums(stage: Stage) -> bool:
    """Whether it is a weighted sum of several values."""
    layer = stage.layer
    if isinstance(layer, Reduce):
        return layer.operation in ("sum", "mean")
    return isinstance(layer, Dense | Conv1d | AvgPool)


def _keeps_digits(stage: Stage) -> bool:
    match stage.layer:
        case Gather() | Detach() | MaxPool() | Reduce("max") | Activate("relu" | "abs"):
            return True
        case Elementwise(operation):
            return operation not in ("multiply", "divide")
    return False

"""Finds runs of stages that together are an affine function of their inputs."""

from collections.abc import Callable
from typing import NamedTuple

from tsengine.layers import Activate, AvgPool, Conv1d, Dense, Elementwise, Gather, Graph, Reduce
from tsengine.layers.stages import Stage


class LinearRun(NamedTuple):
    """Only the last of `members` is read by other stages."""

    members: list[int]
    sources: list[int]  # the stages outside it that it reads, other than constants


def run_over_window(graph: Graph, consumers: list[list[int]], last: int) -> LinearRun | None:
    """The longest run that ends at `last`, if it has more than one stage of arithmetic."""

    def accepts(stage: Stage) -> bool:
        """A pool after an activation is left to be fused, and to shrink the matrix."""
        layer = stage.layer
        shrinks = (
            isinstance(layer, AvgPool) and stage.output.steps * layer.size <= stage.input.steps
        )
        return not (shrinks and isinstance(graph.stages[stage.sources[0]].layer, Activate))

    return _as_run(graph, _members(graph, consumers, last, accepts))


def run_over_steps(graph: Graph, consumers: list[list[int]], last: int) -> LinearRun | None:
    """Likewise, of a `Dense` or `Conv1d` and of what then treats each of its steps alike."""
    stages = graph.stages

    def accepts(stage: Stage) -> bool:
        alike = all(stages[x].reads_input or stages[x].output.steps == 1 for x in stage.sources)
        takes = stage.layer.per_step or isinstance(stage.layer, Conv1d)
        return takes and alike and stage.output.steps == stages[last].output.steps

    members = _members(graph, consumers, last, accepts)
    first = max((i for i in members if isinstance(stages[i].layer, Conv1d)), default=0)
    members = [i for i in members if i >= first]
    read = {x for i in members[1:] for x in stages[i].sources if stages[x].reads_input}
    if members and isinstance(stages[members[0]].layer, Dense | Conv1d) and read <= {*members}:
        return _as_run(graph, members)
    return None


def _as_run(graph: Graph, members: list[int]) -> LinearRun | None:
    stages = graph.stages
    if sum(not isinstance(stages[i].layer, Gather) for i in members) < 2:
        return None
    read = {source for i in members for source in stages[i].sources} - {*members}
    return LinearRun(members, sorted(i for i in read if stages[i].reads_input))


def _sums(stage: Stage) -> bool:
    """Whether it is a weighted sum of several values."""
    layer = stage.layer
    if isinstance(layer, Reduce):
        return layer.operation in ("sum", "mean")
    return isinstance(layer, Dense | Conv1d | AvgPool)


def _members(
    graph: Graph, consumers: list[list[int]], last: int, accepts: Callable[[Stage], bool]
) -> list[int]:
    """The most linear stages, of those accepted, that end at `last`.

    It takes no arithmetic on values that no sum has rounded yet. Subtracting the last value or a
    constant from a large one is exact, and a folded matrix would lose the digits that this saves.
    """
    stages, refused = graph.stages, set[int]()
    while True:
        members, reached = set[int](), {last}
        while reached:
            reached.remove(position := max(reached))
            inside = position == last or members.issuperset(consumers[position])
            if (
                inside
                and position not in refused
                and _is_linear(graph, position)
                and accepts(stages[position])
            ):
                members.add(position)
                reached.update(stages[position].sources)
        rounded = set[int]()
        for position in sorted(members):
            if _sums(stages[position]) or rounded.intersection(stages[position].sources):
                rounded.add(position)
        exact = {i for i in members - rounded if isinstance(stages[i].layer, Elementwise)}
        if not exact:
            return sorted(members)
        refused |= exact


def _is_linear(graph: Graph, position: int) -> bool:
    stage = graph.stages[position]
    varying = [graph.stages[source].reads_input for source in stage.sources]
    if not isinstance(stage.layer, Elementwise):
        return any(varying) and (_sums(stage) or isinstance(stage.layer, Gather))
    return {
        "add": any(varying),
        "subtract": any(varying),
        "multiply": sum(varying) == 1,
        "divide": varying == [True, False],
    }.get(stage.layer.operation, False)

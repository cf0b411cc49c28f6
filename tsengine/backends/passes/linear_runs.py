"""Finds runs of stages that together are an affine function of their inputs."""

from collections.abc import Callable
from typing import NamedTuple

from tsengine.layers import AvgPool, Conv1d, Dense, Elementwise, Gather, Graph, Reduce
from tsengine.layers.stages import Stage


class LinearRun(NamedTuple):
    """Only the last of `members` is read by other stages."""

    members: list[int]
    sources: list[int]  # the stages outside it that it reads, other than constants


def sums(stage: Stage) -> bool:
    """Whether it is a weighted sum of several values."""
    layer = stage.layer
    if isinstance(layer, Reduce):
        return layer.operation in ("sum", "mean")
    return isinstance(layer, Dense | Conv1d | AvgPool)


def linear_run(
    graph: Graph, consumers: list[list[int]], last: int, accepts: Callable[[Stage], bool]
) -> LinearRun:
    """The longest run of accepted stages that ends at `last`. It may be empty.

    It takes no arithmetic on values that no sum has rounded yet. Subtracting the last value or a
    constant from a large one is exact, and a folded matrix would lose the digits that this saves.
    """
    stages = graph.stages
    candidates = {i for i in range(1, last + 1) if accepts(stages[i]) and _is_linear(graph, i)}
    while True:
        members = {last} & candidates
        for position in sorted(candidates - {last}, reverse=True):
            if members.issuperset(consumers[position]):
                members.add(position)
        rounded: set[int] = set()
        for position in sorted(members):
            if sums(stages[position]) or rounded.intersection(stages[position].sources):
                rounded.add(position)
        exact = {i for i in members - rounded if isinstance(stages[i].layer, Elementwise)}
        if not exact:
            break
        candidates = members - exact
    read = {source for position in members for source in stages[position].sources}
    return LinearRun(sorted(members), sorted(i for i in read - members if stages[i].reads_input))


def _is_linear(graph: Graph, position: int) -> bool:
    stage = graph.stages[position]
    varying = [graph.stages[source].reads_input for source in stage.sources]
    if not isinstance(stage.layer, Elementwise):
        return any(varying) and (sums(stage) or isinstance(stage.layer, Gather))
    return {
        "add": any(varying),
        "subtract": any(varying),
        "multiply": sum(varying) == 1,
        "divide": varying == [True, False],
    }.get(stage.layer.operation, False)

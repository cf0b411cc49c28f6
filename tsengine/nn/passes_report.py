"""Says what the passes make of a network, with the multiply-adds before and after."""

from collections.abc import Callable
from operator import attrgetter

from tsengine.backends import backend_for
from tsengine.backends.passes import Passes, Program, optimize, optimize_rollout
from tsengine.backends.passes.rewriter import work
from tsengine.engine import Network
from tsengine.layers import Graph

_EFFECTS = {
    "prune": "computes only the layers and steps that the output depends on",
    "merge": "merges slices, transposes and equal layers",
    "fold": "folds linear layers into one matrix",
    "stream": "keeps earlier steps, and computes only the newest",
    "fuse": "fuses activations, pools, residuals, transposes or a head into products",
}


def describe_passes(network: Network, steps: int) -> list[str]:
    """For one forward pass, and for a rollout of `steps` that slides its window."""
    passes: Passes | None = getattr(backend_for(network.weights), "passes", None)
    if passes is None:
        return ["The reference backend runs it as written, without passes."]
    architecture = network.architecture
    graph = architecture.graph
    lines = _describe("A forward pass", graph, optimize(graph, passes), _once)
    graph, targets = architecture.window_graph, len(architecture.graph.targets)
    if not targets or graph.output.width % targets:
        return lines
    advance, shared = graph.output.width // targets, len(network) == 1 and not network.local
    program = optimize_rollout(graph, passes, steps, advance, False, shared)

    def in_rollout(one: Program) -> int:
        return one.total(attrgetter("multiply_adds"), steps, advance)

    return lines + _describe(f"A rollout of {steps} steps", graph, program, in_rollout)


def _once(program: Program) -> int:
    return program.graph.multiply_adds


def _describe(
    title: str, graph: Graph, program: Program, count: Callable[[Program], int]
) -> list[str]:
    """It leaves out a pass that only restates the graph."""
    previous, effects = Program(graph), {}
    totals = f"{count(previous):,} multiply-adds for each series as written, {count(program):,}"
    for name, result in program.history:
        if count(result) != count(previous):
            effects[name] = f"{_EFFECTS[name]} ({count(result):,} left)"
        elif sum(map(work, result.graph.stages)) < sum(map(work, previous.graph.stages)):
            effects.setdefault(name, _EFFECTS[name])
        previous = result
    return [f"{title}: {totals} after passes", *(f"  {n}: {text}" for n, text in effects.items())]

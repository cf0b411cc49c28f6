"""Passes rewrite a graph to do less arithmetic, once for all compiled backends.

Only folding changes how an output is rounded.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from tsengine.backends.base import RolloutCall
from tsengine.backends.passes.affine_maps import IN_TORCH, Forward
from tsengine.backends.passes.fold import fold, folded_weights
from tsengine.backends.passes.fuse import Epilogues, fuse
from tsengine.backends.passes.merge import merge
from tsengine.backends.passes.prune import prune
from tsengine.backends.passes.rewriter import work
from tsengine.backends.passes.stream import leads, stream
from tsengine.layers import Graph
from tsengine.layers.stages import Stage

__all__ = [
    "PASSES",
    "Epilogues",
    "Passes",
    "Program",
    "optimize",
    "optimize_rollout",
    "program_for",
    "wavefront_step",
]

PASSES = ("prune", "merge", "fold", "stream", "fuse")
_WORTH_STREAMING = 0.8  # of the work without


class Passes(NamedTuple):
    """What a backend asks for."""

    epilogues: Epilogues
    enabled: frozenset[str] = frozenset(PASSES)


@dataclass(frozen=True, eq=False)
class Program:
    """A graph after passes, with each pass that changed it and what that made of it."""

    graph: Graph
    stateful: bool = False
    history: tuple[tuple[str, "Program"], ...] = ()
    folds: tuple[Graph, ...] = ()
    #: The bytes of some weights, and what was folded from them. The key is their storage, as
    #: torch cannot swap a tensor that has a weak reference.
    _folded: WeakKeyDictionary[UntypedStorage, tuple[bytes, Tensor]] = field(
        default_factory=WeakKeyDictionary
    )

    @cached_property
    def leads(self) -> list[int]:
        return leads(self.graph, carry=self.stateful)

    def weights(self, weights: Tensor, forward: Forward = IN_TORCH) -> Tensor:
        """What the graph runs on. `forward` computes folded weights, which are kept while valid."""
        if not self.folds:
            return weights
        if not weights.is_cpu:  # comparing them would wait for the GPU
            return folded_weights(self.folds, weights.detach(), forward)
        key, values = weights.untyped_storage(), weights.numpy(force=True).tobytes()
        kept = self._folded.get(key)
        if kept is None or kept[0] != values:
            kept = self._folded[key] = values, folded_weights(self.folds, weights.detach(), forward)
        return kept[1]

    def total(self, measure: Callable[[Stage], int], steps: int, advance: int) -> int:
        """A measure's sum over a rollout of `steps`, of which each forecast gives `advance`."""
        forecasts = -(-steps // advance)
        between = (forecasts - 1) * advance + 1
        return sum(
            measure(stage) * (between + (0 if self.stateful else lead) if lead else forecasts)
            for stage, lead in zip(self.graph.stages, self.leads, strict=True)
        )

    def then(self, name: str, passes: Passes, rewrite: Callable[..., Graph]) -> "Program":
        """The program after one more pass, if that is enabled."""
        return self._with(name, rewrite(self.graph)) if name in passes.enabled else self

    def folded(self, passes: Passes) -> "Program":
        return self._with("fold", *fold(self.graph)) if "fold" in passes.enabled else self

    def _with(self, name: str, graph: Graph, folds: list[Graph] | None = None) -> "Program":
        if graph.stages == self.graph.stages:
            return self
        history = (*self.history, (name, Program(graph, self.stateful)))
        return Program(graph, self.stateful, history, (*self.folds, *(folds or ())))


@lru_cache(maxsize=256)
def optimize(
    graph: Graph, passes: Passes, backward: bool = False, stateful: bool = False
) -> Program:
    """For one pass through the graph. If it is `stateful`, its final state is wanted too."""
    if backward:
        passes = passes._replace(epilogues=passes.epilogues.with_backward())
    return _fused(_pruned(Program(graph, stateful), passes), passes)


def program_for(call: RolloutCall, passes: Passes) -> Program:
    return optimize_rollout(call.graph, passes, call.steps, call.advance, call.carry, call.shared)


def wavefront_step(call: RolloutCall, program: Program, passes: Passes) -> Program | None:
    """What a wavefront runs at each turn, if it would give the bits of the call's `program`."""
    return None if call.carry or program.folds else _one_step(call.graph, passes)


@lru_cache(maxsize=256)
def _one_step(graph: Graph, passes: Passes) -> Program | None:
    if graph.why_whole_window or not graph.state_size:
        return None
    return optimize(graph.with_window(1), passes, stateful=True)


@lru_cache(maxsize=256)
def optimize_rollout(
    graph: Graph, passes: Passes, steps: int, advance: int, carry: bool, shared: bool
) -> Program:
    """For a rollout of `steps`, in which all series have one `shared` model, or not."""
    if carry:
        return optimize(graph, passes, stateful=True)
    plain, streamed = _rollout_programs(graph, passes, shared)
    gains = streamed.total(work, steps, advance) < _WORTH_STREAMING * plain.total(
        work, steps, advance
    )
    return streamed if gains else plain


@lru_cache(maxsize=256)
def _rollout_programs(graph: Graph, passes: Passes, shared: bool) -> tuple[Program, Program]:
    """Without streaming, and with it."""
    program = _pruned(Program(graph), passes)
    if shared and (folded := program.folded(passes)).folds:
        program = _pruned(folded, passes)
    streamed = program.then("stream", passes, stream).then("merge", passes, merge)
    return _fused(program, passes), _fused(streamed, passes)


def _pruned(program: Program, passes: Passes) -> Program:
    """Merging first shows which steps a slice of a transpose needs."""
    merging, pruning = (partial(one, stateful=program.stateful) for one in (merge, prune))
    merged = program.then("merge", passes, merging)
    return merged.then("prune", passes, pruning).then("merge", passes, merging)


def _fused(program: Program, passes: Passes) -> Program:
    fusing = partial(fuse, epilogues=passes.epilogues, stateful=program.stateful)
    return program.then("fuse", passes, fusing)

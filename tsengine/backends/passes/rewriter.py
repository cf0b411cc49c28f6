"""What the passes share: building a new list of stages, and an estimate of their cost."""

from collections.abc import Sequence
from dataclasses import replace

from tsengine.layers import Gather, Graph, Layer
from tsengine.layers.base import Parameters
from tsengine.layers.gather import ZEROS
from tsengine.layers.stages import Stage, new_stage
from tsengine.layers.streaming import RingBuffer

_WORK_OF_A_STORE = 2  # a value that goes through the cache, in multiply-adds


class Rewriter:
    """New stages for `graph`. `moved` maps a position there to the stage that now has its value."""

    def __init__(self, graph: Graph, input: Stage | None = None) -> None:
        self.graph, self.stages, self.moved = graph, [input or graph.stages[0]], {0: 0}

    def add(
        self, layer: Layer, sources: Sequence[int], parameters: Parameters | None = None
    ) -> int:
        """Returns the stage that has the result. A `Gather` that changes nothing is left out."""
        if isinstance(layer, Gather):
            layer, sources = _with_inputs_in_use(layer, sources)
        stage = new_stage(self.stages, layer, sources, parameters or {})
        if stage.is_view and stage.output[:2] == stage.input[:2]:
            return sources[0]
        self.stages.append(stage)
        return len(self.stages) - 1

    def keep(self, position: int) -> None:
        """Copies a stage of the old graph."""
        stage = self.graph.stages[position]
        sources = [self.moved[source] for source in stage.sources]
        self.moved[position] = self.add(stage.layer, sources, stage.parameters)

    def steps_of(self, stage: int, steps: range, held: range | None = None) -> int:
        """These `steps` of a value, of which `stage` holds all, or those that are `held`."""
        if held is not None:
            stride = max(1, steps.step // held.step)
            steps = range(held.index(steps[0]), held.index(steps[-1]) + 1, stride)
        x = self.stages[stage].output
        return stage if len(steps) == x.steps else self.add(Gather.of_steps(steps, x), [stage])

    def finish(self, output: int | None = None, stateful: bool = False) -> Graph:
        """Drops the stages that neither the output nor, if `stateful`, the state depends on."""
        output = self.moved[len(self.graph.stages) - 1] if output is None else output
        live = {0, output} | {i for i, s in enumerate(self.stages) if stateful and s.state_size}
        for position in reversed(range(len(self.stages))):
            live.update(self.stages[position].sources if position in live else ())
        new = {position: rank for rank, position in enumerate(sorted(live))}
        stages = [
            replace(self.stages[i], sources=tuple(map(new.__getitem__, self.stages[i].sources)))
            for i in new
        ]
        if output != max(live):
            view = Gather.view(0, self.stages[output].output)
            stages.append(new_stage(stages, view, [new[output]], {}))
        return self.graph.with_stages(stages)


def _with_inputs_in_use(layer: Gather, sources: Sequence[int]) -> tuple[Gather, list[int]]:
    read = [sources[run.input] if run.input != ZEROS else None for run in layer.runs]
    used = [source for source in dict.fromkeys(read) if source is not None]
    number = {source: rank for rank, source in enumerate(used)} | {None: ZEROS}
    runs = (run._replace(input=number[x]) for run, x in zip(layer.runs, read, strict=True))
    return layer.with_options(runs=tuple(runs)), used


def work(stage: Stage) -> int:
    """About the time that a stage takes, in multiply-adds."""
    if stage.is_view or not (stage.sources or stage.parameters):
        return 0
    stored = stage.input.size if isinstance(stage.layer, RingBuffer) else stage.output.size
    return stage.multiply_adds + _WORK_OF_A_STORE * stored

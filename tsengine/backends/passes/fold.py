"""Folds a run of linear stages into one matrix, where that takes fewer multiply-adds.

The matrix is found by running the stages on unit vectors, in float64, so no rule for any pair of
layers is needed. Outputs that depend on different inputs get a matrix each, so that NaN spreads
no further than before.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsengine.backends.passes.linear_runs import LinearRun, linear_run, sums
from tsengine.backends.passes.rewriter import Rewriter, work
from tsengine.backends.reference.forward import run_graph
from tsengine.layers import Activate, AvgPool, Conv1d, Dense, Elementwise, Gather, Graph, Layer
from tsengine.layers.base import Parameters, ParameterSpec, Shape
from tsengine.layers.gather import ZEROS, Index, identity_index
from tsengine.layers.stages import Input, Stage, new_stage

_UNIT = 2.0**100  # the length of a unit vector, beside which no bias rounds anything away
_CHUNK_VALUES = 1 << 21
#: The values that looking for folds in one graph may compute: about a second's work.
_BUDGET = 1 << 27
_MAX_MATRICES = 32
_WORK_OF_A_CALL = 32
_WORTHWHILE = 0.9  # of the work before

Ints = NDArray[np.int64]


class Group(NamedTuple):
    """Outputs of a run, and the inputs that each of them depends on."""

    inputs: Ints
    outputs: Ints


def fold(graph: Graph) -> tuple[Graph, list[Graph]]:
    """The new graph, and the affine maps whose weights it expects after the old ones."""
    folder = _Folder(graph)
    return folder.rewrite(), folder.maps


def folded_weights(maps: Sequence[Graph], weights: Tensor) -> Tensor:
    """One model's `weights` [1, parameters], followed by the matrix and bias of each map."""
    parts = [part for one in maps for part in _matrix_and_bias(one, weights.double())]
    return torch.cat([weights, *(part.reshape(1, -1).to(weights) for part in parts)], dim=1)


def _matrix_and_bias(affine: Graph, weights: Tensor) -> tuple[Tensor, Tensor]:
    bias = run_graph(affine, weights.new_zeros(1, 1, affine.input.width), weights)[0].flatten(1)
    return ((_on_unit_vectors(affine, weights, _UNIT) - bias) / _UNIT).T, bias


def _on_unit_vectors(affine: Graph, weights: Tensor, length: float) -> Tensor:
    """[inputs, outputs]."""
    inputs, outputs = torch.arange(affine.input.width, device=weights.device), []
    for chunk in inputs.split(max(1, _CHUNK_VALUES // _values(affine))):
        x = weights.new_zeros(len(chunk), len(inputs)).masked_fill(chunk[:, None] == inputs, length)
        outputs.append(run_graph(affine, x[:, None], weights)[0].flatten(1))
    return torch.cat(outputs)


def _values(graph: Graph) -> int:
    """With a product's multiply-adds, which are about 64 times cheaper."""
    return sum(stage.output.size for stage in graph.stages) + graph.multiply_adds // 64


class _Folder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.new, self.consumers = graph, Rewriter(graph), graph.consumers()
        self.maps: list[Graph] = []
        self.budget, self.parameter_count = _BUDGET, graph.parameter_count

    def rewrite(self) -> Graph:
        stages = self.graph.stages
        whole: dict[int, tuple[LinearRun, list[Group], bool]] = {}
        stepwise: dict[int, tuple[LinearRun, Graph]] = {}
        taken: set[int] = set()
        for last in reversed(range(len(stages))):
            if last in taken:
                continue
            run = linear_run(self.graph, self.consumers, last, self._is_worth_folding)
            if not self._could_gain(run):
                continue
            same = self._at_one_position(last)
            if not (same and same[0].members == run.members) and (found := self._groups(run)):
                whole[last] = (run, *found)
                taken.update(run.members)
            elif same:
                stepwise[last] = same
                taken.update(same[0].members)
        for position in range(1, len(stages)):
            if position in whole:
                self.new.moved[position] = self._add_products(*whole[position])
            elif position in stepwise:
                self.new.moved[position] = self._add_stepwise(*stepwise[position])
            else:
                self.new.keep(position)
        return self.new.finish()

    def _is_worth_folding(self, stage: Stage) -> bool:
        """A pool after an activation is left to shrink the matrix, and to be fused."""
        if (
            not isinstance(stage.layer, AvgPool)
            or stage.output.steps * stage.layer.size > stage.input.steps
        ):
            return True
        return not isinstance(self.graph.stages[stage.sources[0]].layer, Activate)

    def _could_gain(self, run: LinearRun) -> bool:
        stages = [self.graph.stages[position] for position in run.members]
        return sum(sums(stage) or isinstance(stage.layer, Elementwise) for stage in stages) > 1

    def _work(self, run: LinearRun) -> float:
        return _WORTHWHILE * sum(work(self.graph.stages[position]) for position in run.members)

    def _groups(self, run: LinearRun) -> tuple[list[Group], bool] | None:
        """The run's groups and whether they share a matrix, if those are less work."""
        stages, y = self.graph.stages, self.graph.stages[run.members[-1]].output
        count = sum(stages[source].output.size for source in run.sources)
        if count * sum(stages[position].output.size for position in run.members) > self.budget:
            return None
        affine = self._as_graph(run, Group(np.arange(count), np.arange(y.size)))
        if (reads := self._dependencies(affine)) is None or not reads.any(1).all():
            return None
        outputs: dict[bytes, list[int]] = {}
        for output, row in enumerate(reads):
            outputs.setdefault(row.tobytes(), []).append(output)
        groups = [Group(np.flatnonzero(reads[own[0]]), np.array(own)) for own in outputs.values()]
        copies = 2 * (len(groups) > 1 or len(run.sources) > 1)  # of the inputs and the outputs
        cost = sum((len(i) + 2 + copies) * len(o) + copies * len(i) for i, o in groups)
        if cost + _WORK_OF_A_CALL * (len(groups) - 1) > self._work(run):
            return None
        shared = len(groups) == 1 or self._share_a_matrix(affine, groups)
        return (groups, shared) if shared or len(groups) <= _MAX_MATRICES else None

    def _dependencies(self, affine: Graph) -> NDArray[np.bool_] | None:
        """[outputs, inputs], if there is time to find them."""
        if (values := affine.input.width * _values(affine)) > self.budget:
            return None
        self.budget -= values
        weights = self._any_weights()
        if (
            not run_graph(affine, weights.new_ones(1, *affine.input[:2]), weights)[0]
            .isfinite()
            .all()
        ):
            return None
        return _on_unit_vectors(affine, weights, torch.nan).isnan().T.contiguous().numpy()

    def _share_a_matrix(self, affine: Graph, groups: list[Group]) -> bool:
        """Matrices that are equal for random weights are equal for all."""
        if len({(len(inputs), len(outputs)) for inputs, outputs in groups}) > 1:
            return False
        matrix, bias = (part.numpy() for part in _matrix_and_bias(affine, self._any_weights()))
        maps = np.stack([np.column_stack([matrix[np.ix_(o, i)], bias[0, o]]) for i, o in groups])
        return np.allclose(maps, maps[0], rtol=1e-13, atol=0)

    def _any_weights(self) -> Tensor:
        size = (1, self.graph.parameter_count)
        return torch.from_numpy(np.random.default_rng(0).uniform(0.5, 1.5, size))

    def _at_one_position(self, last: int) -> tuple[LinearRun, Graph] | None:
        """A product and what follows it on each step, such as a batch norm, if that is less work
        as one product. The graph is of one position of it."""
        stages, steps = self.graph.stages, self.graph.stages[last].output.steps

        def accepts(stage: Stage) -> bool:
            same = all(stages[x].reads_input or stages[x].output.steps == 1 for x in stage.sources)
            takes = stage.layer.per_step or isinstance(stage.layer, Conv1d)
            return takes and same and stage.output.steps == steps

        run = linear_run(self.graph, self.consumers, last, accepts)
        convs = [i for i in run.members if isinstance(stages[i].layer, Conv1d)]
        run = run._replace(members=[i for i in run.members if i >= max(convs, default=0)])
        if not self._could_gain(run):
            return None
        head, *rest = (stages[position] for position in run.members)
        read = {x for stage in rest for x in stage.sources if stages[x].reads_input}
        if not (isinstance(head.layer, Dense | Conv1d) and read <= {*run.members}):
            return None
        y = stages[last].output
        if head.multiply_adds / head.output.width * y.width + 2 * y.size > self._work(run):
            return None
        columns = head.parameters["weight"].size // head.output.width
        new = self._on_flat_input(columns)
        new.moved[run.members[0]] = new.add(
            Dense(1).with_options(units=head.output.width),
            [0],
            {
                name: ParameterSpec((b.shape[0], columns)[: len(b.shape)], offset=b.offset)
                for name, b in head.parameters.items()
            },
        )
        affine = new.finish(self._copy(new, run.members[1:]))
        reads = self._dependencies(affine)
        return (run, affine) if reads is not None and reads.all() else None

    def _on_flat_input(self, width: int) -> Rewriter:
        new = Rewriter(self.graph)
        new.stages = [new_stage([], Input(Shape(1, width)), [], {})]
        return new

    def _copy(self, new: Rewriter, members: list[int]) -> int:
        """Copies these stages and the constants before them, and returns the last."""
        constants = [i for i in range(members[-1]) if not self.graph.stages[i].reads_input]
        for position in sorted(constants + members):
            new.keep(position)
        return new.moved[members[-1]]

    def _as_graph(self, run: LinearRun, group: Group) -> Graph:
        """From the group's inputs to its outputs, with zeros for the run's other inputs."""
        new, shapes = self._on_flat_input(len(group.inputs)), self._shapes(run)
        index = np.full((2, sum(x.size for x in shapes)), ZEROS)
        index[0, group.inputs], index[1, group.inputs] = 0, np.arange(len(group.inputs))
        parts = np.split(index, np.cumsum([x.size for x in shapes[:-1]]), axis=1)
        for source, x, part in zip(run.sources, shapes, parts, strict=True):
            new.moved[source] = new.add(Gather.of(part.reshape(2, x.steps, x.width)), [0])
        y = self._copy(new, run.members)
        outputs = np.stack([np.zeros_like(group.outputs), group.outputs])[:, None]
        return new.finish(new.add(Gather.of(outputs), [y]))

    def _shapes(self, run: LinearRun) -> list[Shape]:
        return [self.graph.stages[source].output for source in run.sources]

    def _add_products(self, run: LinearRun, groups: list[Group], shared: bool) -> int:
        y, sources = (
            self.graph.stages[run.members[-1]].output,
            [self.new.moved[x] for x in run.sources],
        )
        inputs = [identity_index(x, number) for number, x in enumerate(self._shapes(run))]
        every_input = np.concatenate([index.reshape(2, -1) for index in inputs], axis=1)
        outputs: Index = np.empty((2, y.size), np.int64)
        products = []
        for number, steps in enumerate([groups] if shared else [[group] for group in groups]):
            read, written = (np.stack(part) for part in zip(*steps, strict=True))
            x = self.new.add(Gather.of(every_input[:, read]), sources)
            products.append(self._add_product(Dense(1), x, self._as_graph(run, steps[0])))
            outputs[0, written], outputs[1, written.ravel()] = number, np.arange(written.size)
        return self.new.add(Gather.of(outputs.reshape(2, y.steps, y.width)), products)

    def _add_stepwise(self, run: LinearRun, affine: Graph) -> int:
        head = self.graph.stages[run.members[0]]
        return self._add_product(head.layer, self.new.moved[head.sources[0]], affine)

    def _add_product(self, like: Layer, x: int, affine: Graph) -> int:
        """Adds a `Dense` or `Conv1d` with the weights of `affine`."""
        rows = "filters" if isinstance(like, Conv1d) else "units"
        layer = like.with_options(bias=True, **{rows: affine.output.size})
        placed: Parameters = {}
        for name, block in layer.parameters([self.new.stages[x].output]).items():
            placed[name] = ParameterSpec(block.shape, fixed=True, offset=self.parameter_count)
            self.parameter_count += block.size
        self.maps.append(affine)
        return self.new.add(layer, [x], placed)

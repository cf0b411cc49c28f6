"""Folds a run of linear stages into one matrix, where that is less work.

Outputs that depend on different inputs get a matrix each, so NaN spreads no further than before.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tsengine.backends.passes.affine_maps import (
    Forward,
    Group,
    groups_of,
    matrix_and_bias,
    probe_values,
    share_a_matrix,
)
from tsengine.backends.passes.linear_runs import LinearRun, LinearRuns
from tsengine.backends.passes.rewriter import Rewriter, work
from tsengine.layers import Conv1d, Dense, Gather, Graph, Layer
from tsengine.layers.base import Parameters, ParameterSpec, Shape
from tsengine.layers.gather import ZEROS, identity_index
from tsengine.layers.stages import Input, new_stage

#: The values that looking for folds in one graph may compute: about a second's work.
_BUDGET = 1 << 27
_MAX_MATRICES = 32
_WORK_OF_A_CALL = 32
_WORTHWHILE = 0.9  # of the work before


def fold(graph: Graph) -> tuple[Graph, list[Graph]]:
    """The new graph, and the affine maps whose weights it expects after the old ones."""
    folder = _Folder(graph)
    return folder.rewrite(), folder.maps


def folded_weights(maps: Sequence[Graph], weights: Tensor, forward: Forward) -> Tensor:
    """One model's `weights` [1, parameters], followed by the matrix and bias of each map."""
    parts = [part for one in maps for part in matrix_and_bias(one, weights.double(), forward)]
    return torch.cat([weights, *(part.reshape(1, -1).to(weights) for part in parts)], dim=1)


class _Fold(NamedTuple):
    run: LinearRun
    add_stages: Callable[[], int]


class _Folder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.stages, self.new = graph, graph.stages, Rewriter(graph)
        self.maps: list[Graph] = []
        self.budget, self.parameter_count = _BUDGET, graph.parameter_count

    def rewrite(self) -> Graph:
        runs, taken, folds = LinearRuns(self.graph), {0}, {}
        for last in reversed(range(len(self.stages))):
            if last in taken or not (whole := runs.over_window(last)):
                continue
            stepwise = runs.over_steps(last)
            found = self._over_window(whole) if whole != stepwise else None
            if found := found or (stepwise and self._over_steps(stepwise)):
                folds[last] = found
                taken.update(found.run.members)
        for position in range(1, len(self.stages)):
            if position in folds:
                self.new.moved[position] = folds[position].add_stages()
            else:
                self.new.keep(position)
        return self.new.finish()

    def _over_window(self, run: LinearRun) -> _Fold | None:
        """A matrix for each group of outputs, or one that they share, as channels do."""
        inputs = sum(self.stages[source].output.size for source in run.sources)
        if inputs * sum(self.stages[i].output.size for i in run.members) > self.budget:
            return None
        outputs = self.stages[run.members[-1]].output.size
        affine = self._affine_map(run, Group(np.arange(inputs), np.arange(outputs)))
        if not (groups := self._groups(affine)):
            return None
        copies = 2 * (len(groups) > 1 or len(run.sources) > 1)  # of the inputs and the outputs
        cost = sum((len(i) + 2 + copies) * len(o) + copies * len(i) for i, o in groups)
        if not self._gains(run, cost + _WORK_OF_A_CALL * (len(groups) - 1)):
            return None
        if len(groups) == 1 or share_a_matrix(affine, groups):
            return _Fold(run, partial(self._add_products, run, [groups]))
        each = partial(self._add_products, run, [[group] for group in groups])
        return _Fold(run, each) if len(groups) <= _MAX_MATRICES else None

    def _over_steps(self, run: LinearRun) -> _Fold | None:
        """The run's first product, with weights that take in the rest, such as a batch norm."""
        head, y = self.stages[run.members[0]], self.stages[run.members[-1]].output
        rows = head.output.width
        if not self._gains(run, head.multiply_adds // rows * y.width + 2 * y.size):
            return None
        flat = head.parameters.copy()  # at one position, a convolution is a Dense
        flat["weight"] = replace(flat["weight"], shape=(rows, flat["weight"].size // rows))
        one = self._on_flat_input(flat["weight"].shape[1])
        one.moved[run.members[0]] = one.add(Dense(1).with_options(units=rows), [0], flat)
        affine = one.finish(self._copy(run.members[1:], one))
        if affine.input.width * probe_values(affine) > _BUDGET:
            return None
        x = head.sources[0]
        return _Fold(run, lambda: self._add_product(head.layer, self.new.moved[x], affine))

    def _gains(self, run: LinearRun, cost: int) -> bool:
        return cost <= _WORTHWHILE * sum(work(self.stages[i]) for i in run.members)

    def _groups(self, affine: Graph) -> list[Group]:
        """None of them, if they would take too long to find or an output is a constant."""
        if (values := affine.input.width * probe_values(affine)) > self.budget:
            return []
        self.budget -= values
        groups = groups_of(affine)
        return groups if all(len(group.inputs) for group in groups) else []

    def _on_flat_input(self, width: int) -> Rewriter:
        return Rewriter(self.graph, new_stage([], Input(Shape(1, width)), [], {}))

    def _copy(self, members: list[int], to: Rewriter) -> int:
        """Copies these stages and the constants that they depend on, and returns the last."""
        needed = reached = {*members}
        while reached:
            sources = {x for position in reached for x in self.stages[position].sources}
            reached = {x for x in sources - needed if not self.stages[x].reads_input}
            needed |= reached
        for position in sorted(needed):
            to.keep(position)
        return to.moved[members[-1]]

    def _affine_map(self, run: LinearRun, group: Group) -> Graph:
        """From the group's inputs to its outputs, with zeros for the run's other inputs."""
        new, shapes = self._on_flat_input(len(group.inputs)), self._source_shapes(run)
        index = np.full((2, sum(x.size for x in shapes)), ZEROS)
        index[0, group.inputs], index[1, group.inputs] = 0, np.arange(len(group.inputs))
        parts = np.split(index, np.cumsum([x.size for x in shapes])[:-1], axis=1)
        for source, x, part in zip(run.sources, shapes, parts, strict=True):
            new.moved[source] = new.add(Gather.of(part.reshape(2, x.steps, x.width)), [0])
        outputs = np.stack([np.zeros_like(group.outputs), group.outputs])[:, None]
        return new.finish(new.add(Gather.of(outputs), [self._copy(run.members, new)]))

    def _source_shapes(self, run: LinearRun) -> list[Shape]:
        return [self.stages[source].output for source in run.sources]

    def _add_products(self, run: LinearRun, by_matrix: list[list[Group]]) -> int:
        """A `Dense` for each matrix, with a step for each group that shares it."""
        y, sources = self.stages[run.members[-1]].output, [self.new.moved[x] for x in run.sources]
        indices = map(identity_index, self._source_shapes(run), range(len(sources)))
        inputs = np.concatenate([index.reshape(2, -1) for index in indices], axis=1)
        outputs, products = np.empty((2, y.size), np.int64), []
        for number, groups in enumerate(by_matrix):
            read, written = (np.stack(part) for part in zip(*groups, strict=True))
            x = self.new.add(Gather.of(inputs[:, read]), sources)
            products.append(self._add_product(Dense(1), x, self._affine_map(run, groups[0])))
            outputs[0, written], outputs[1, written.ravel()] = number, np.arange(written.size)
        return self.new.add(Gather.of(outputs.reshape(2, y.steps, y.width)), products)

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

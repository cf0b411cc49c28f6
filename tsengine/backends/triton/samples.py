"""Small made-up calls that need the same kernel as a given one. They lie on the CPU.

The caller's own values would check little if they were zeros, as those of a warm-up often are.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor

from tsengine.backends.base import Batch, GatherCall, RolloutCall, State, conv_graphs
from tsengine.backends.training import TrainCall
from tsengine.layers import Conv1d, Graph

_ROWS = 67  # more than a tile of tensor cores,
_VALUES = 1 << 20  # unless their activations would be more than these
_STEPS = 35  # of a graph that takes any number: more than a chunk
_FORECASTS = 9  # more than a window in registers holds


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """A copy of a backend's arguments or results, with each tensor changed."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), (map_tensors(change, part) for part in value))
    if isinstance(value, Batch | GatherCall | RolloutCall | TrainCall):
        value = copy(value)
        for field in fields(value):
            setattr(value, field.name, map_tensors(change, getattr(value, field.name)))
    return value


def sample_of(op: str, given: tuple[Any, ...], seed: int) -> tuple[Any, ...]:
    """Arguments for the `Backend` method `op`, which are None just where the `given` ones are."""
    tensors: list[Tensor] = []
    map_tensors(tensors.append, given)
    with torch.device("cpu"):
        arguments: tuple[Any, ...] = getattr(_Sampler(tensors[0].dtype, seed), op)(*given)
    return arguments


class _Sampler:
    def __init__(self, dtype: torch.dtype, seed: int) -> None:
        self.dtype, self.generator = dtype, torch.Generator().manual_seed(seed)

    def values(self, *size: int) -> Tensor:
        """Every other row is positive, for the graphs that take logarithms."""
        values = torch.randn(size, dtype=self.dtype, generator=self.generator)
        values[::2] = values[::2].abs() + 0.5
        return values

    def optional(self, given: Tensor | None, *size: int) -> Tensor | None:
        return None if given is None else self.values(*size)

    def unwritten(self, *size: int) -> Tensor:
        return torch.full(size, math.nan, dtype=self.dtype)

    def weights(self, graph: Graph, models: int) -> Tensor:
        """Near a new network's, with none of them zero."""
        weights = torch.rand(
            models, graph.parameter_count, dtype=self.dtype, generator=self.generator
        )
        for block in {block for stage in graph.stages for block in stage.parameters.values()}:
            own = weights[:, block.offset : block.offset + block.size]
            if len(block.shape) > 1:
                own.sub_(0.5).mul_(2 * math.sqrt(block.shape[0] / block.size))
            else:  # such as a variance, which must be positive
                own.mul_(0.2).add_(0.1 if block.init_range else 0.9)
        return weights

    def models(
        self, graph: Graph, given: Tensor, index: Tensor | None, rows: int
    ) -> tuple[Tensor, Tensor | None]:
        if index is None:
            return self.weights(graph, 1 if len(given) == 1 else rows), None
        return self.weights(graph, 2), torch.arange(rows) % 3 % 2

    def rows(self, graph: Graph, given: Tensor) -> int:
        """Few with many models, as the reference takes a copy of the weights for each row."""
        values = sum(stage.output.size for stage in graph.stages) + graph.parameter_count
        return max(2, min(_ROWS if len(given) == 1 else 5, _VALUES // values))

    def state(self, given: State, rows: int, make: Callable[..., Tensor]) -> State:
        h, c = (None if part is None else make(len(part), rows, part.shape[2]) for part in given)
        return h, c

    def batch(self, batch: Batch) -> Batch:
        graph = batch.graph
        if graph.why_whole_window is None and graph.window > _STEPS:
            graph = graph.with_window(_STEPS)
        rows = self.rows(graph, batch.weights)
        weights, index = self.models(graph, batch.weights, batch.model_index, rows)
        x, initial = (
            self.values(rows, *graph.input[:2]),
            self.state(batch.initial, rows, self.values),
        )
        return replace(batch, graph=graph, x=x, weights=weights, model_index=index, initial=initial)

    def forward_stateful(self, batch: Batch, y: Tensor, final: State) -> tuple[Any, ...]:
        batch = self.batch(batch)
        y = self.unwritten(*_output_size(batch, y))
        return batch, y, self.state(final, len(y), self.unwritten)

    def backward_stateful(
        self, batch: Batch, dy: Tensor | None, dfinal: State, dinitial: State
    ) -> tuple[Any, ...]:
        batch = self.batch(batch)
        dy, rows = None if dy is None else self.values(*_output_size(batch, dy)), len(batch.x)
        return (
            batch,
            dy,
            self.state(dfinal, rows, self.values),
            self.state(dinitial, rows, self.unwritten),
        )

    def conv1d(
        self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None
    ) -> tuple[Any, ...]:
        length = layer.receptive_field + _STEPS * layer.output_stride
        whole, _ = conv_graphs(layer, x.shape[1], length)
        return layer, self.values(3, x.shape[1], length), *self.models(whole, weights, index, 3)

    def conv1d_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None, dy: Tensor
    ) -> tuple[Any, ...]:
        layer, x, *models = self.conv1d(layer, x, weights, index)
        whole, _ = conv_graphs(layer, *x.shape[1:])
        return layer, x, *models, self.values(len(x), layer.filters, whole.output.steps)

    def windows(self, series: Tensor, size: int, step: int, horizon: int) -> tuple[Any, ...]:
        return self.values(_ROWS, _STEPS), 7, 2, 3

    def gather_windows(self, call: GatherCall) -> tuple[Any, ...]:
        series, numbers = self.values(_ROWS, _STEPS, 2), torch.arange(_ROWS)
        scaling = self.optional(call.center, _ROWS, 2), self.optional(call.scale, _ROWS, 2)
        offsets = None if call.offsets is None else torch.arange(_ROWS + 1) * _STEPS
        index = torch.stack([numbers.flip(0), numbers % 20], 1)
        series = series if offsets is None else series.flatten(0, 1)
        return (GatherCall(series, *scaling, offsets, index, 7, 3),)

    def rollout(self, given: RolloutCall) -> tuple[Any, ...]:
        call, graph = copy(given), given.graph
        rows, targets = self.rows(graph, given.weights), len(graph.targets)
        call.steps, call.quantiles = min(given.steps, _FORECASTS + given.advance - 1), None
        length = graph.window + 1 + call.steps + graph.future_steps  # with the known inputs
        call.history = self.values(rows, length, graph.input.width)
        if given.offsets is not None:
            call.history, call.offsets = call.history.flatten(0, 1), torch.arange(rows + 1) * length
        call.weights, call.model_index = self.models(graph, given.weights, given.model_index, rows)
        if given.ensemble:
            call.weights = self.weights(graph, 2)
        call.future = self.optional(
            given.future, rows, call.steps + graph.future_steps, len(graph.known)
        )
        call.origins = None if given.origins is None else torch.full((rows, 1), graph.window + 1)
        bound = torch.full((rows, targets), 3, dtype=self.dtype)
        call.low, call.high = (
            (None if given.low is None else -bound),
            (None if given.high is None else bound),
        )
        call.noise = None if given.noise is None else bound / 30
        call.seeds = None if given.seeds is None else torch.arange(rows)
        call.paths = given.paths and 2
        call.size = (rows, 2 if call.ensemble else 1, 1, call.path_count, call.steps, targets)
        return (call,)

    def train(self, given: TrainCall) -> tuple[Any, ...]:
        """Adam's large `eps` keeps it from magnifying the rounding of a tiny gradient."""
        call, options, models = copy(given), given.options, min(len(given.weights), 2)
        rows = self.rows(given.graph, given.weights[:1])
        call.inputs = self.values(rows + 3, *given.inputs.shape[1:])
        call.targets = self.values(rows + 3, *given.targets.shape[1:])
        if options.loss == "cross_entropy":
            call.targets = (call.targets > 0.5).to(self.dtype) * (given.graph.output.width > 1)
        call.weights, call.seeds = self.weights(given.graph, models), torch.arange(models)
        call.first_rows, call.counts_before = (
            torch.tensor([0, rows]),
            torch.tensor([0, rows, rows + 3]),
        )
        validates = bool(given.examples_in(given.validation_spans).any())
        call.training_spans = torch.tensor([[0, 1]] * models)
        call.validation_spans = torch.tensor([[1, 1 + validates]] * models)
        adam = {} if options.optimizer == "sgd" else {"eps": 1.0}
        budget = {"epochs": None, "steps": 2, "batch_size": rows, "lr": 0.1, "clip": 1.0}
        call.options = replace(options, weight_decay=0.1, **budget, **adam)  # type: ignore[arg-type]
        return (call,)


def _output_size(batch: Batch, like: Tensor) -> tuple[int, ...]:
    steps, width, _ = batch.graph.output
    return (len(batch.x), steps, width) if like.dim() == 3 else (len(batch.x), width)

"""The op that runs the whole training loop. `TrainCall` lists its arguments."""

from typing import Any

import numpy as np
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.backends.training import TrainCall, TrainOptions, parse_options
from tsengine.errors import InputError
from tsengine.layers import Graph
from tsengine.layers.architecture import Architecture, parse
from tsengine.ops import checks
from tsengine.ops.library import define, schema_of
from tsengine.ops.rollout_shape_checks import check_head


def steps_fed_back(architecture: Architecture, unroll: int | None) -> int:
    """How far the window slides in `unroll` steps: the last pass's forecasts are not fed back."""
    if unroll is None:
        return 0
    architecture.require_roles()
    check_head(architecture.window_graph, argmax=False)
    advance = architecture.outputs // len(architecture.graph.targets)
    return (unroll - 1) // advance * advance


def _check_shapes(call: TrainCall) -> TrainCall:
    """In place: sets `graph` and `options`. Targets of one step are for the newest."""
    architecture, inputs, targets = parse(call.spec), call.inputs, call.targets
    call.options = parse_options(call.options_json)
    checks.check_weights(call.weights, architecture.graph.parameter_count, "the data", inputs)
    steps = architecture.graph.input.steps + steps_fed_back(architecture, call.options.unroll)
    checks.check_shape("inputs", inputs, "examples", steps, architecture.channels)
    checks.check_same_type("targets", targets, "inputs", inputs)
    checks.check_shape("targets", targets, inputs.shape[0], "steps", "values")
    call.graph = architecture.window_graph if targets.shape[1] == 1 else architecture.graph
    checks.check_shape("targets", targets, "examples", *_target_size(call.graph, call.options))

    models = call.weights.shape[0]
    checks.check_shape("first_rows", call.first_rows, "spans")
    for name, tensor, size in (
        ("first_rows", call.first_rows, call.first_rows.shape),
        ("counts_before", call.counts_before, (call.first_rows.shape[0] + 1,)),
        ("training_spans", call.training_spans, (models, 2)),
        ("validation_spans", call.validation_spans, (models, 2)),
        ("seed", call.seeds, (models,)),
    ):
        checks.check_indices(name, tensor, inputs)
        checks.check_shape(name, tensor, *size)
    return call


def _target_size(graph: Graph, options: TrainOptions) -> tuple[int, int]:
    steps, width, _ = graph.output
    if isinstance(options.quantile, tuple) and len(options.quantile) != width:
        raise InputError(
            f"quantile= must be one number, or a level for each of the network's {width} "
            f"output(s) in a step; got {len(options.quantile)} level(s)"
        )
    if options.loss != "cross_entropy":
        return (1, options.unroll * len(graph.targets)) if options.unroll else (steps, width)
    if width < 2:
        raise InputError("loss='cross_entropy' needs a score for each of two or more classes")
    return steps, 1


def _check_spans(call: TrainCall) -> None:
    """Needs data: every example lies among the inputs. On tables this small, NumPy's calls
    take a third of the time of torch's."""
    tables = (call.counts_before, call.first_rows, call.training_spans, call.validation_spans)
    before, first_rows, training, validation = (table.numpy(force=True) for table in tables)
    rows, counts = call.inputs.shape[0], before[1:] - before[:-1]
    outside = (before[1:] < before[:-1]) | (first_rows < 0) | (first_rows > rows - counts)
    if before[0] != 0 or outside.any():
        raise IndexError(f"the spans must be counted from 0, and lie within the {rows} examples")
    first, end = np.concatenate([training, validation]).T
    if ((first < 0) | (first > end) | (end > len(counts))).any():
        raise IndexError(f"a model's spans must be a range within the {len(counts)} spans")
    if (before[training[:, 0]] == before[training[:, 1]]).all():
        raise InputError("no model has an example to train on")


def _run(*arguments: Any) -> tuple[Tensor, ...]:
    call = _check_shapes(TrainCall(*arguments))
    values = call.weights.shape[1] + 2 * call.options.periods
    checks.check_memory("the weights and loss curves", (len(call.weights), values), call.weights)
    checks.check_memory("first_rows", call.first_rows.shape, call.first_rows)
    for table in ("first_rows", "counts_before", "training_spans", "validation_spans", "seeds"):
        setattr(call, table, getattr(call, table).contiguous())
    _check_spans(call)
    return tuple(backend_for(call.inputs).train(call))


train = define(
    f"train({schema_of(TrainCall)}) -> (Tensor, Tensor, Tensor, Tensor)",
    _run,
    lambda *arguments: tuple(_check_shapes(TrainCall(*arguments)).empty_result()),
)

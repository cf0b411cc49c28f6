"""The whole training loop. `backends.training.Training` gives the meaning of each argument."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.backends.training import Training, TrainOptions, parse_recipe
from tsengine.errors import InputError
from tsengine.layers import Chain
from tsengine.layers.architecture import Architecture, parse
from tsengine.ops import checks
from tsengine.ops.library import define
from tsengine.ops.rollout_checks import check_head


def steps_fed_back(architecture: Architecture, unroll: int | None) -> int:
    """How far the window slides in `unroll` steps: the last pass's forecasts are not fed back."""
    if unroll is None:
        return 0
    architecture.require_roles()
    check_head(architecture.window_chain, argmax=False)
    advance = architecture.outputs // len(architecture.chain.targets)
    return (unroll - 1) // advance * advance


def _describe(
    inputs: Tensor,
    targets: Tensor,
    weights: Tensor,
    spec: str,
    recipe: str,
    first_rows: Tensor,
    counts_before: Tensor,
    training_spans: Tensor,
    validation_spans: Tensor,
    seeds: Tensor,
) -> Training:
    """The job, with every shape and type checked. Targets of one step are for the newest."""
    architecture, settings = parse(spec), parse_recipe(recipe)
    checks.check_weights(weights, architecture.chain.parameter_count, "the data", inputs)
    steps = architecture.window + steps_fed_back(architecture, settings.unroll)
    checks.check_shape("inputs", inputs, "examples", steps, architecture.channels)
    checks.check_same_type("targets", targets, "inputs", inputs)
    checks.check_shape("targets", targets, inputs.shape[0], "steps", "values")
    chain = architecture.window_chain if targets.shape[1] == 1 else architecture.chain
    checks.check_shape("targets", targets, "examples", *_target_size(chain, settings))

    models = weights.shape[0]
    checks.check_shape("first_rows", first_rows, "spans")
    indices = {
        "first_rows": (first_rows, first_rows.shape),
        "counts_before": (counts_before, (first_rows.shape[0] + 1,)),
        "training_spans": (training_spans, (models, 2)),
        "validation_spans": (validation_spans, (models, 2)),
        "seed": (seeds, (models,)),
    }
    for name, (tensor, size) in indices.items():
        checks.check_indices(name, tensor, inputs)
        checks.check_shape(name, tensor, *size)
    tables = [tensor for tensor, _ in indices.values()]
    return Training(chain, architecture.known, settings, weights, inputs, targets, *tables)


def _target_size(chain: Chain, recipe: TrainOptions) -> tuple[int, int]:
    steps, width, _ = chain.output
    if recipe.loss != "cross_entropy":
        return (1, recipe.unroll * len(chain.targets)) if recipe.unroll else (steps, width)
    if width < 2:
        raise InputError("loss='cross_entropy' needs a score for each of two or more classes")
    return steps, 1


def _check_spans(job: Training) -> None:
    """Reads values: every example lies among the inputs. On tables this small, NumPy's calls
    take a third of the time of torch's."""
    tables = (job.counts_before, job.first_rows, job.training_spans, job.validation_spans)
    before, first_rows, training, validation = (table.numpy(force=True) for table in tables)
    rows, counts = job.inputs.shape[0], before[1:] - before[:-1]
    outside = (before[1:] < before[:-1]) | (first_rows < 0) | (first_rows > rows - counts)
    if before[0] != 0 or outside.any():
        raise IndexError(f"the spans must be counted from 0, and lie within the {rows} examples")
    first, end = np.concatenate([training, validation]).T
    if ((first < 0) | (first > end) | (end > len(counts))).any():
        raise IndexError(f"a model's spans must be a range within the {len(counts)} spans")
    if (before[training[:, 0]] == before[training[:, 1]]).all():
        raise InputError("no model has an example to train on")


def _run(*arguments: Any) -> tuple[Tensor, ...]:
    job = _describe(*arguments)
    values = job.weights.shape[1] + 2 * job.recipe.periods
    checks.check_memory("the weights and loss curves", (len(job.weights), values), job.weights)
    checks.check_memory("first_rows", job.first_rows.shape, job.first_rows)
    for table in ("first_rows", "counts_before", "training_spans", "validation_spans", "seeds"):
        setattr(job, table, getattr(job, table).contiguous())
    _check_spans(job)
    return tuple(backend_for(job.inputs).train(job))


def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    job = _describe(*arguments)
    weights, models = job.weights, job.weights.shape[0]
    curves = [weights.new_empty(models, job.recipe.periods) for _ in range(2)]
    return weights.new_empty(weights.shape), *curves, weights.new_empty(models, dtype=torch.int64)


train = define(
    "train(Tensor inputs, Tensor targets, Tensor weights, str spec, str recipe, Tensor first_rows, "
    "Tensor counts_before, Tensor training_spans, Tensor validation_spans, Tensor seeds) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _run,
    _fake,
)

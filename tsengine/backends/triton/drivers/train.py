"""Plans the training kernel, and launches it in slices short enough for Ctrl-C and progress."""

import math
import time
from functools import lru_cache

import torch
from torch import Tensor

from tsengine import layers, progress
from tsengine.backends.training import MAX_BUDGET, Trained, Training, TrainStatus
from tsengine.backends.triton.drivers.feedback import Feedback
from tsengine.backends.triton.drivers.views import view_of
from tsengine.backends.triton.language import Table, padded
from tsengine.backends.triton.launch import launch
from tsengine.backends.triton.layers.chain import Chain
from tsengine.backends.triton.limits import MAX_FED_BACK
from tsengine.backends.triton.tile.layout import Layout
from tsengine.backends.triton.tile.tiling import WARP, tiling_for
from tsengine.backends.triton.training.learner import Examples, Learner, Unrolling
from tsengine.backends.triton.training.losses import Loss
from tsengine.backends.triton.training.optimizer import Moments, Optimizer, Settings
from tsengine.backends.triton.training.trainer import Course, Ledger, TrainingPlan, train_kernel

_NARROW_WARPS = 4  # so that the usual batch of 128 is one tile
_SLICE_SECONDS = 0.1
_MODELS_PER_PROGRAM = 16  # in one launch, so that even a single step of each is brief


def train(job: Training) -> Trained:
    plan, course, ledger = _plan_for(job), _course(job), _ledger(job)
    weights = job.weights.detach().clone(memory_format=torch.contiguous_format)
    count, warps = len(weights), plan.chain.tiling.warps
    programs = min(count, plan.programs(weights, more_values=weights.shape[1]))
    memory = plan.memory(programs, weights)
    fixed = (plan, course, ledger, memory, weights.new_empty(programs, weights.shape[1]))

    for first in range(0, count, size := programs * _MODELS_PER_PROGRAM):
        end, done, steps = min(first + size, count), 0, 1
        longest = left = int(course.totals[first:end].max())
        while done < left:
            began = time.perf_counter()
            ranges = (first, end), (done, done + steps)
            launch(train_kernel, programs, warps, weights.device, *fixed, *ranges)
            left = int((course.totals * (ledger.status == TrainStatus.TRAINED))[first:end].max())
            done, seconds = done + steps, time.perf_counter() - began
            steps = max(1, min(8 * steps, int(steps * _SLICE_SECONDS / seconds)))
            progress.report((first + (end - first) * min(1, done / longest)) / count)
    return _result(job, weights, ledger)


def _plan_for(job: Training) -> TrainingPlan:
    recipe = job.recipe
    shuffle = {True: "each epoch", "once": "once", False: None}[recipe.shuffle]
    choices = (recipe.loss, recipe.optimizer, recipe.schedule, shuffle, recipe.reduction == "mean")
    unrolled = job.inputs.shape[1] > job.chain.input.steps
    return _plan(job.chain, job.weights.dtype, job.known if unrolled else None, *choices)


@lru_cache(maxsize=256)
def _plan(
    chain: layers.Chain,
    dtype: torch.dtype,
    known: tuple[int, ...] | None,
    loss: str,
    optimizer: str,
    schedule: str,
    shuffle: str | None,
    mean: bool,
) -> TrainingPlan:
    """`known` is None unless forecasts are fed back."""
    tiling = tiling_for(chain, dtype, backward=True, narrow_warps=_NARROW_WARPS)
    layout, (window, channels, _) = Layout(tiling, chain.targets, backward=True), chain.input
    if known is None:
        built, unrolling = Chain.build(chain, layout.stored(window, channels), layout), None
    else:
        timeline = layout.stored(window + MAX_FED_BACK, channels, pulled=True)
        built = Chain.build(chain, timeline.view(steps=window, slides=True), layout)
        targets = len(chain.targets)
        ahead = built.y.view(steps=built.y.width // targets, width=targets, step_stride=targets)
        unrolling = Unrolling(Feedback(timeline, layout.targets, Table(known)), ahead, window)
    learner = Learner(built, Loss(loss, built.y.width), unrolling)
    block = min(padded(max(1, chain.parameter_count)), 4 * WARP * tiling.warps)
    stepper = Optimizer(optimizer, schedule, chain.fixed_count, chain.parameter_count, block)
    sizes = (layout.value_rows, layout.gradient_rows)
    return TrainingPlan(built, *sizes, learner, stepper, shuffle, mean)


def _course(job: Training) -> Course:
    recipe, counts = job.recipe, job.examples_in(job.training_spans)
    batch = recipe.batch_size or int(counts.max())
    lengths = ((counts + batch - 1) // batch).clamp(min=1)
    totals = lengths * recipe.periods
    if recipe.steps and recipe.steps_per_period:
        lengths = torch.full_like(counts, recipe.steps_per_period)
        totals = torch.full_like(counts, recipe.steps)
    examples = Examples(
        view_of(job.inputs),
        view_of(job.targets),
        job.targets.shape[2],
        job.inputs.shape[1] - job.chain.input.steps,
        recipe.delta if recipe.loss == "huber" else recipe.quantile,
    )
    betas = (recipe.momentum, 0.0) if recipe.optimizer == "sgd" else recipe.betas
    settings = Settings(recipe.lr, *betas, recipe.eps, recipe.weight_decay, recipe.clip or math.inf)
    held_out = job.validation_spans if job.examples_in(job.validation_spans).any() else None
    tables = (job.first_rows, job.counts_before, job.training_spans, held_out, job.seeds)
    budget = (totals * (counts > 0), lengths, recipe.periods, batch, recipe.patience or MAX_BUDGET)
    return Course(examples, *tables, *budget, settings)


def _ledger(job: Training) -> Ledger:
    weights, models = job.weights, len(job.weights)

    def each(value: float, *size: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return weights.new_full((models, *size), value, dtype=dtype)

    def row(value: float, size: int = weights.shape[1]) -> Tensor:
        return each(value, size, dtype=weights.dtype)

    return Ledger(
        Moments(mean=row(0), square=row(0), powers=each(1, 2)),
        status=each(TrainStatus.TRAINED, dtype=torch.int64),
        summed=each(0),
        counted=each(0),
        seen=each(0),
        losses=row(math.nan, job.recipe.periods),
        validation_losses=row(math.nan, job.recipe.periods),
        best=row(math.nan),
        best_loss=each(math.inf),
        waited=each(0, dtype=torch.int64),
    )


def _result(job: Training, weights: Tensor, ledger: Ledger) -> Trained:
    """A model that diverged has its best weights, which without validation are NaN."""
    diverged = ledger.status == TrainStatus.DIVERGED
    status = ledger.status.masked_fill((ledger.seen == 0) & ~diverged, TrainStatus.NO_DATA)
    from_best, free = ledger.best_loss.isfinite() | diverged, slice(job.chain.fixed_count, None)
    weights[:, free] = torch.where(from_best[:, None], ledger.best, weights)[:, free]
    return Trained(weights, ledger.losses, ledger.validation_losses, status)

"""The training kernel. All that a model must remember lies in memory, so a launch can take any
slice of the steps."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.training import TrainStatus
from tsengine.backends.triton.drivers.schedule import Memory, Plan
from tsengine.backends.triton.language import constant, device, kernel, publish
from tsengine.backends.triton.tile.tiling import pinned
from tsengine.backends.triton.training.learner import Examples, Learner
from tsengine.backends.triton.training.optimizer import Moments, Optimizer, Settings, is_finite
from tsengine.backends.triton.training.order import count_in, epoch_key, rows_at, shuffled

_TRAINED = tl.constexpr(int(TrainStatus.TRAINED))
_STOPPED = tl.constexpr(int(TrainStatus.STOPPED))
_DIVERGED = tl.constexpr(int(TrainStatus.DIVERGED))


class Course(NamedTuple):
    """What does not change. `Training` gives the meaning of the tables."""

    examples: Examples
    first_rows: tl.tensor
    counts_before: tl.tensor
    training_spans: tl.tensor
    validation_spans: tl.tensor  # or None
    seeds: tl.tensor
    totals: tl.tensor  # [models]: its steps in all,
    lengths: tl.tensor  # and in a period
    periods: tl.tensor
    batch: tl.tensor
    patience: tl.tensor
    settings: Settings


class Ledger(NamedTuple):
    """What does. Each has a row for each model."""

    moments: Moments
    status: tl.tensor
    summed: tl.tensor  # the loss in this period,
    counted: tl.tensor  # and its targets
    seen: tl.tensor  # the targets in all periods
    losses: tl.tensor
    validation_losses: tl.tensor
    best: tl.tensor  # weights
    best_loss: tl.tensor
    waited: tl.tensor  # periods since the best


@device
def _add(total: tl.tensor, more: tl.tensor) -> None:
    publish(total, tl.load(total) + more, None)


@constant
class TrainingPlan(Plan):
    learner: Learner
    optimizer: Optimizer
    shuffle: str | None  # "once", or "each epoch"
    mean: bool  # a batch's gradient is that of its mean loss

    @device
    def run(
        self,
        course: Course,
        memory: Memory,
        model: tl.tensor,
        spans: tl.tensor,
        key: tl.tensor,
        start: tl.tensor,
        end: tl.tensor,
        gradients: tl.tensor,
    ) -> tl.tuple:
        """The summed loss of the examples in [start, end), and their number of targets. It
        shuffles them if it has a `key`, and learns from them if it has `gradients`."""
        lanes = tl.arange(0, self.chain.tiling.lanes).to(tl.int64)
        loss, count = tl.full(lanes.shape, 0, tl.float64), tl.full(lanes.shape, 0, tl.float64)
        for first in tl.range(start, end, self.chain.tiling.lanes, disable_licm=True):
            places = tl.minimum(first + lanes, end - 1)
            if key is not None:
                places = shuffled(key, count_in(course.counts_before, spans), places)
            rows = rows_at(course.first_rows, course.counts_before, spans, places)
            dweights = memory.scratch if gradients is None else gradients
            models = tl.where(rows >= 0, model, 0)  # all alike, which `along_last` must not see
            tile = pinned(self.tile(memory, model, models, dweights, first + lanes < end), first)
            more, present = self.learner.run(tile, course.examples, rows, gradients is not None)
            loss, count = loss + more, count + present
        return tl.sum(loss, 0), tl.sum(count, 0)

    @device
    def train_step(
        self,
        course: Course,
        ledger: Ledger,
        memory: Memory,
        model: tl.tensor,
        step: tl.tensor,
        gradients: tl.tensor,
    ) -> None:
        spans = course.training_spans + 2 * model
        examples = count_in(course.counts_before, spans)
        per_epoch = (examples + course.batch - 1) // course.batch
        epoch, start = step // per_epoch, step % per_epoch * course.batch
        key = None
        if self.shuffle is not None:
            key = epoch_key(tl.load(course.seeds + model), 0 if self.shuffle == "once" else epoch)
        self.optimizer.fill(gradients, None)
        end = tl.minimum(start + course.batch, examples)
        loss, count = self.run(course, memory, model, spans, key, start, end, gradients)

        norm, finite = self.optimizer.survey(gradients)
        if count > 0:
            if finite & is_finite(loss):
                total = tl.load(course.totals + model)
                rate = course.settings.lr * self.optimizer.rate_share(step, total)
                weights = memory.weights + model * memory.parameters
                divisor = count if self.mean else tl.full((), 1, tl.float64)
                self.optimizer.step(
                    course.settings, ledger.moments, model, weights, gradients, norm, divisor, rate
                )
            else:
                publish(ledger.status + model, _DIVERGED, None)
        _add(ledger.summed + model, loss)
        _add(ledger.counted + model, count)

    @device
    def end_period(
        self, course: Course, ledger: Ledger, memory: Memory, model: tl.tensor, period: tl.tensor
    ) -> None:
        summed, counted = tl.load(ledger.summed + model), tl.load(ledger.counted + model)
        _add(ledger.seen + model, counted)
        publish(ledger.summed + model, 0.0, None)
        publish(ledger.counted + model, 0.0, None)
        _, finite = self.optimizer.survey(memory.weights + model * memory.parameters)
        if finite & (tl.load(ledger.status + model) == _TRAINED):
            tl.store(ledger.losses + model * course.periods + period, summed / counted)
            if course.validation_spans is not None:
                self.validate(course, ledger, memory, model, period)
        else:
            publish(ledger.status + model, _DIVERGED, None)

    @device
    def validate(
        self, course: Course, ledger: Ledger, memory: Memory, model: tl.tensor, period: tl.tensor
    ) -> None:
        spans = course.validation_spans + 2 * model
        examples = count_in(course.counts_before, spans)
        loss, count = self.run(course, memory, model, spans, None, 0, examples, None)
        tl.store(ledger.validation_losses + model * course.periods + period, loss / count)
        waited = tl.load(ledger.waited + model) + (count > 0).to(tl.int64)
        if loss / count < tl.load(ledger.best_loss + model):
            row = model * memory.parameters
            self.optimizer.fill(ledger.best + row, memory.weights + row)
            publish(ledger.best_loss + model, loss / count, None)
            waited *= 0
        publish(ledger.waited + model, waited, None)
        if (waited >= course.patience) & (period + 1 < course.periods):
            publish(ledger.status + model, _STOPPED, None)


@kernel
def train_kernel(
    plan: tl.constexpr,
    course: Course,
    ledger: Ledger,
    memory: Memory,
    gradients: tl.tensor,
    models: tl.tuple,
    steps: tl.tuple,
) -> None:
    """Takes a range of models through a range of steps. `gradients` has a row for each program."""
    gradients += tl.program_id(0) * memory.parameters
    count = models[1] - models[0]
    for number in tl.range(tl.program_id(0), count, tl.num_programs(0), disable_licm=True):
        model = models[0] + number
        total, length = tl.load(course.totals + model), tl.load(course.lengths + model)
        for step in tl.range(steps[0], tl.minimum(steps[1], total), disable_licm=True):
            if tl.load(ledger.status + model) == _TRAINED:
                plan.train_step(course, ledger, memory, model, step, gradients)
                if ((step + 1) % length == 0) | (step + 1 == total):
                    plan.end_period(course, ledger, memory, model, step // length)

"""The definition of training, with the models side by side in each batch."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from tsengine import progress
from tsengine.backends.base import Pass
from tsengine.backends.passes import autograd_on
from tsengine.backends.reference.losses import losses
from tsengine.backends.reference.optimizer import Optimizer, rate_share
from tsengine.backends.reference.shuffle import epoch_key, shuffled
from tsengine.backends.training import Trained, Training, TrainStatus

_VALUES_AT_ONCE = 1 << 26  # in the activations of one batch, over all its models


def train(job: Training, run: Pass) -> Trained:
    models, longest = len(job.weights), max(1, int(job.examples_in(job.training_spans).max()))
    batch = min(job.recipe.batch_size or longest, longest)
    values = job.inputs.shape[1] + sum(stage.output.size for stage in job.chain.stages)
    size = max(1, _VALUES_AT_ONCE // (batch * values * (job.recipe.unroll or 1)))
    groups = []
    with autograd_on():
        for first in range(0, models, size):
            group = Group(_some_models(job, slice(first, first + size)), run, batch)
            for period in range(job.recipe.periods):
                for done in group.train_period(period):
                    share = (period + done) / job.recipe.periods
                    progress.report((first + share * len(group.weights)) / models)
                if not (group.status == TrainStatus.TRAINED).any():
                    break
            groups.append(group.result())
    return Trained(*(torch.cat(parts) for parts in zip(*groups, strict=True)))


def _some_models(job: Training, rows: slice) -> Training:
    return replace(
        job,
        weights=job.weights[rows],
        training_spans=job.training_spans[rows],
        validation_spans=job.validation_spans[rows],
        seeds=job.seeds[rows],
    )


class Group:
    """Models that step together. Each vector has an entry for each of them."""

    def __init__(self, job: Training, run: Pass, batch: int) -> None:
        self.job, self.run, self.batch = job, run, batch
        self.weights = job.weights.detach().clone(memory_format=torch.contiguous_format)
        self.optimizer = Optimizer(job.recipe, self.weights[:, job.chain.fixed_count :])
        self.examples = job.examples_in(job.training_spans)
        self.per_epoch = ((self.examples + batch - 1) // batch).clamp(min=1)
        self.status = torch.where(self.examples > 0, TrainStatus.TRAINED, TrainStatus.NO_DATA)
        self.losses, self.validation_losses = self.weights.new_full(
            (2, len(self.weights), job.recipe.periods), torch.nan
        )
        self.best = torch.full_like(self.weights, torch.nan)
        self.best_loss = torch.full_like(self.examples, torch.inf, dtype=torch.float64)
        self.waited = torch.zeros_like(self.examples)
        self.seen = torch.zeros_like(self.examples, dtype=torch.bool)  # any target at all

    def train_period(self, period: int) -> Iterator[float]:
        """Yields the share of the period that is done."""
        recipe = self.job.recipe
        length, total = self.per_epoch, self.per_epoch * recipe.periods
        if recipe.steps and recipe.steps_per_period:
            length = torch.full_like(length, recipe.steps_per_period)
            total = torch.full_like(length, recipe.steps)
        summed, counted = self.best_loss.new_zeros(2, len(self.weights))
        for turn in range(turns := int(length.max())):
            step = period * length + turn
            active = (self.status == TrainStatus.TRAINED) & (turn < length) & (step < total)
            loss, count = self._step(step, total, active)
            summed, counted = summed + loss, counted + count
            yield (turn + 1) / turns
        self.seen |= counted > 0
        self.status[~self.weights.isfinite().all(1) & (self.examples > 0)] = TrainStatus.DIVERGED
        alive = self.status == TrainStatus.TRAINED
        self.losses[:, period] = torch.where(alive, summed / counted, torch.nan)
        self._validate(period, alive)

    def result(self) -> Trained:
        status = self.status.masked_fill(
            ~self.seen & (self.status != TrainStatus.DIVERGED), TrainStatus.NO_DATA
        )
        from_best = self.best_loss.isfinite() | (status == TrainStatus.DIVERGED)
        weights = torch.where(from_best[:, None], self.best, self.weights)
        fixed = self.job.chain.fixed_count
        weights[:, :fixed] = self.weights[:, :fixed]
        return Trained(weights, self.losses, self.validation_losses, status)

    def _step(self, step: Tensor, total: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
        job, recipe, examples = self.job, self.job.recipe, self.examples[:, None]
        places = (step % self.per_epoch * self.batch)[:, None] + self._lanes()
        wanted = active[:, None] & (places < examples)
        places = places.minimum(examples - 1).clamp(min=0)
        if recipe.shuffle:
            key = epoch_key(job.seeds, 0 if recipe.shuffle == "once" else step // self.per_epoch)
            places = shuffled(key[:, None], examples.clamp(min=1), places)

        weights = self.weights.detach().requires_grad_()
        loss, count = self._loss(weights, job.training_spans, places, wanted)
        (gradient,) = torch.autograd.grad(loss.sum(), weights, materialize_grads=True)
        gradient = gradient[:, job.chain.fixed_count :]
        if recipe.reduction == "mean":
            gradient = gradient / count.clamp(min=1)[:, None]
        finite = loss.isfinite() & gradient.isfinite().all(1)
        self.status = self.status.masked_fill((count > 0) & ~finite, TrainStatus.DIVERGED)
        rate = recipe.lr * rate_share(recipe.schedule, step, total)
        self.optimizer.step(gradient, rate[:, None], ((count > 0) & finite)[:, None])
        return loss.detach(), count

    @torch.no_grad()
    def _validate(self, period: int, alive: Tensor) -> None:
        spans, patience = self.job.validation_spans, self.job.recipe.patience
        examples = self.job.examples_in(spans)[:, None]
        summed, counted = self.best_loss.new_zeros(2, len(self.weights))
        for first in range(0, int(examples.max()), self.batch):
            places = first + self._lanes()
            wanted = alive[:, None] & (places < examples)
            loss, count = self._loss(self.weights, spans, places.minimum(examples - 1), wanted)
            summed, counted = summed + loss, counted + count
        self.validation_losses[:, period] = mean = summed / counted
        better = mean < self.best_loss
        self.best[better], self.best_loss[better] = self.weights[better], mean[better]
        self.waited = torch.where(better, 0, self.waited + (counted > 0))
        if patience and period + 1 < self.job.recipe.periods:
            self.status[alive & (self.waited >= patience)] = TrainStatus.STOPPED

    def _lanes(self) -> Tensor:
        return torch.arange(self.batch, device=self.weights.device)

    def _loss(
        self, weights: Tensor, spans: Tensor, places: Tensor, wanted: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The summed loss at the `wanted` of `places` [models, batch], and the targets in it."""
        job = self.job
        number = (job.counts_before[spans[:, :1]] + places).clamp(min=0)
        span = torch.searchsorted(job.counts_before[:-1], number, right=True) - 1
        rows = job.first_rows[span] + number - job.counts_before[span]
        rows = rows.clamp(0, len(job.inputs) - 1).flatten()  # a model may have no example
        targets = job.targets[rows].masked_fill(~wanted.view(-1, 1, 1), torch.nan)
        models = torch.arange(len(weights), device=rows.device).repeat_interleave(self.batch)
        y = _forecast(
            job, self.run, job.inputs[rows], weights, models if len(weights) > 1 else None
        )
        loss = losses(job.recipe, y, targets).view(len(weights), -1).sum(1, dtype=torch.float64)
        return loss, (~targets.isnan()).view(len(weights), -1).sum(1)


def _forecast(
    job: Training, run: Pass, inputs: Tensor, weights: Tensor, model_index: Tensor | None
) -> Tensor:
    """The chain's output, or with `unroll` the steps of a rollout side by side."""
    chain, steps, known = job.chain, job.chain.input.steps, list(job.known)
    window = inputs[:, :steps]
    outputs = [run(chain, window, weights, model_index, None)[0]]
    if job.recipe.unroll is None:
        return outputs[0]
    advance = chain.output.width // len(chain.targets)
    for first in range(steps, inputs.shape[1], advance):
        newest = window[:, -1:].repeat(1, advance, 1)  # past-only channels keep their value
        newest[..., list(chain.targets)] = outputs[-1].reshape(len(inputs), advance, -1)
        newest[..., known] = inputs[:, first : first + advance, known]
        window = torch.cat([window, newest], dim=1)[:, -steps:]
        outputs.append(run(chain, window, weights, model_index, None)[0])
    return torch.cat(outputs, dim=2)[..., : job.targets.shape[2]]

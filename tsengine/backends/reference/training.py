"""The definition of training, with the models side by side in each batch."""

from collections.abc import Iterator
from copy import copy

import torch
from torch import Tensor

from tsengine import progress
from tsengine.backends.autograd import enable_autograd
from tsengine.backends.base import ForwardFunction
from tsengine.backends.reference.losses import losses
from tsengine.backends.reference.optimizer import BatchedOptimizer, lr_factor
from tsengine.backends.reference.shuffle import epoch_key, shuffled
from tsengine.backends.training import TrainCall, TrainResult, TrainState, TrainStatus

_MAX_VALUES = 1 << 26  # in the activations of one batch, over all its models


def train(call: TrainCall, forward: ForwardFunction) -> TrainResult:
    models, batch = len(call.weights), call.batch_size()
    values = call.inputs.shape[1] + sum(stage.output.size for stage in call.graph.stages)
    size = max(1, _MAX_VALUES // (batch * values * (call.options.unroll or 1)))
    groups = []
    with enable_autograd():
        for first in range(0, models, size):
            group = ModelGroup(_select_models(call, slice(first, first + size)), forward, batch)
            for period in range(call.options.periods):
                for done in group.train_period(period):
                    fraction = (period + done) / call.options.periods
                    progress.report((first + fraction * len(group.weights)) / models)
                if not (group.state.status == TrainStatus.TRAINED).any():
                    break
            groups.append(group.state.result(group.weights, call.graph.fixed_count))
    return TrainResult(*(torch.cat(parts) for parts in zip(*groups, strict=True)))


def _select_models(call: TrainCall, rows: slice) -> TrainCall:
    part = copy(call)
    for name in ("weights", "training_spans", "validation_spans", "seeds"):
        setattr(part, name, getattr(call, name)[rows])
    return part


class ModelGroup:
    """Models that take their steps together. Each vector has an entry for each model."""

    def __init__(self, call: TrainCall, forward: ForwardFunction, batch: int) -> None:
        self.call, self.forward, self.batch = call, forward, batch
        self.weights = call.weights.detach().clone(memory_format=torch.contiguous_format)
        self.optimizer = BatchedOptimizer(call.options, self.weights[:, call.graph.fixed_count :])
        self.examples = call.examples_in(call.training_spans)
        self.per_epoch = ((self.examples + batch - 1) // batch).clamp(min=1)
        self.positions = torch.arange(batch, device=self.weights.device)  # in a batch
        self.state = TrainState.initial(call)
        self.state.status.masked_fill_(self.examples == 0, TrainStatus.NO_DATA)

    def train_period(self, period: int) -> Iterator[float]:
        """Yields the fraction of the period that is done."""
        state, (length, total) = self.state, self.call.step_counts(self.batch)
        for number in range(step_count := int(length.max())):
            step = period * length + number
            active = (state.status == TrainStatus.TRAINED) & (number < length) & (step < total)
            self._step(step, total, active)
            yield (number + 1) / step_count
        finite = self.optimizer.weights.isfinite().all(1)
        state.status[~finite & (self.examples > 0)] = TrainStatus.DIVERGED
        alive = state.status == TrainStatus.TRAINED
        state.losses[:, period] = torch.where(alive, state.loss_sum / state.target_count, torch.nan)
        state.targets_seen.add_(state.target_count)
        state.loss_sum[:] = state.target_count[:] = 0
        self._validate(period, alive)

    def _step(self, step: Tensor, total: Tensor, active: Tensor) -> None:
        call, options, examples = self.call, self.call.options, self.examples[:, None]
        positions = (step % self.per_epoch * self.batch)[:, None] + self.positions
        mask = active[:, None] & (positions < examples)
        positions = positions.minimum(examples - 1).clamp(min=0)
        if options.shuffle:
            key = epoch_key(call.seeds, 0 if options.shuffle == "once" else step // self.per_epoch)
            positions = shuffled(key[:, None], examples.clamp(min=1), positions)

        weights = self.weights.detach().requires_grad_()
        loss, count = self._loss(weights, call.training_spans, positions, mask)
        total_loss = loss.sum().requires_grad_()  # all weights may be frozen
        (gradient,) = torch.autograd.grad(total_loss, weights, materialize_grads=True)
        gradient = gradient[:, call.graph.fixed_count :]
        if options.reduction == "mean":
            gradient = gradient / count.clamp(min=1)[:, None]
        finite = loss.isfinite() & gradient.isfinite().all(1)
        self.state.status.masked_fill_((count > 0) & ~finite, TrainStatus.DIVERGED)
        lr = options.lr * lr_factor(options.schedule, step, total)
        self.optimizer.step(gradient, lr[:, None], ((count > 0) & finite)[:, None])
        self.state.loss_sum.add_(loss.detach())
        self.state.target_count.add_(count)

    @torch.no_grad()
    def _validate(self, period: int, alive: Tensor) -> None:
        state, spans, patience = self.state, self.call.validation_spans, self.call.options.patience
        examples = self.call.examples_in(spans)[:, None]
        loss_sum, target_count = state.best_loss.new_zeros(2, len(self.weights))
        for first in range(0, int(examples.max()), self.batch):
            positions = first + self.positions
            mask = alive[:, None] & (positions < examples)
            loss, count = self._loss(self.weights, spans, positions.minimum(examples - 1), mask)
            loss_sum, target_count = loss_sum + loss, target_count + count
        state.validation_losses[:, period] = mean = loss_sum / target_count
        better = mean < state.best_loss
        state.best_weights[better], state.best_loss[better] = self.weights[better], mean[better]
        state.bad_periods[:] = torch.where(better, 0, state.bad_periods + (target_count > 0))
        if patience and period + 1 < self.call.options.periods:
            state.status[alive & (state.bad_periods >= patience)] = TrainStatus.STOPPED

    def _loss(
        self, weights: Tensor, spans: Tensor, positions: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The summed loss at `positions` [models, batch] within `mask`, and the targets' count."""
        call = self.call
        number = (call.counts_before[spans[:, :1]] + positions).clamp(min=0)
        span = torch.searchsorted(call.counts_before[:-1], number, right=True) - 1
        rows = call.first_rows[span] + number - call.counts_before[span]
        rows = rows.clamp(0, len(call.inputs) - 1).flatten()  # a model may have no example
        targets = call.targets[rows].masked_fill(~mask.view(-1, 1, 1), torch.nan)
        models = torch.arange(len(weights), device=rows.device).repeat_interleave(self.batch)
        y = self._forecast(call.inputs[rows], weights, models if len(weights) > 1 else None)
        loss = losses(call.options, y, targets).view(len(weights), -1).sum(1, dtype=torch.float64)
        return loss, (~targets.isnan()).view(len(weights), -1).sum(1)

    def _forecast(self, inputs: Tensor, weights: Tensor, model_index: Tensor | None) -> Tensor:
        """The graph's output, or with `unroll` the steps of a rollout side by side."""
        call, forward = self.call, self.forward
        graph, steps, known = call.graph, call.graph.window, list(call.graph.known)
        outputs = [forward(graph, inputs[:, : graph.input.steps], weights, model_index, None)[0]]
        if call.options.unroll is None:
            return outputs[0]
        window, advance = inputs[:, :steps], graph.output.width // len(graph.targets)
        for first in range(steps, inputs.shape[1] - graph.future_steps, advance):
            newest = window[:, -1:].repeat(1, advance, 1)  # past-only channels keep their value
            newest[..., list(graph.targets)] = outputs[-1].reshape(len(inputs), advance, -1)
            newest[..., known] = inputs[:, first : first + advance, known]
            window = torch.cat([window, newest], dim=1)[:, -steps:]
            x = torch.cat([window, inputs[:, first + advance :][:, : graph.future_steps]], dim=1)
            outputs.append(forward(graph, x, weights, model_index, None)[0])
        return torch.cat(outputs, dim=2)[..., : call.targets.shape[2]]

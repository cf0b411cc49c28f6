"""The training kernel. All of a model's state is in global memory, so a launch can take any
slice of the steps."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.training import TrainState, TrainStatus
from tsengine.backends.triton.drivers.schedule import Buffers, KernelPlan
from tsengine.backends.triton.language import constant, device, kernel, store_synced
from tsengine.backends.triton.tile.tiling import no_hoist
from tsengine.backends.triton.training.forward_backward import ForwardBackward, TrainData
from tsengine.backends.triton.training.optimizer import Optimizer, OptimizerArgs, is_finite
from tsengine.backends.triton.training.sampler import count_in, epoch_key, rows_at, shuffled

_TRAINED = tl.constexpr(int(TrainStatus.TRAINED))
_STOPPED = tl.constexpr(int(TrainStatus.STOPPED))
_DIVERGED = tl.constexpr(int(TrainStatus.DIVERGED))


class TrainArgs(NamedTuple):
    """The kernel's arguments. `TrainCall` gives the meaning of the tables."""

    data: TrainData
    first_rows: tl.tensor
    counts_before: tl.tensor
    training_spans: tl.tensor
    validation_spans: tl.tensor  # or None
    seeds: tl.tensor
    total_steps: tl.tensor  # [models]: its steps in all,
    period_steps: tl.tensor  # and in a period
    periods: tl.tensor
    batch: tl.tensor
    patience: tl.tensor
    optimizer: OptimizerArgs
    state: TrainState
    buffers: Buffers


@device
def _add(total: tl.tensor, more: tl.tensor) -> None:
    store_synced(total, tl.load(total) + more, None)


@constant
class TrainPlan(KernelPlan):
    forward_backward: ForwardBackward
    optimizer: Optimizer
    shuffle: bool | str  # as in `TrainOptions`
    mean: bool  # a batch's gradient is that of its mean loss

    @device
    def run(
        self,
        args: TrainArgs,
        model: tl.tensor,
        spans: tl.tensor,
        key: tl.tensor,
        start: tl.tensor,
        end: tl.tensor,
        gradients: tl.tensor,
    ) -> tl.tuple:
        """The summed loss of the examples in [start, end), and their number of targets. It
        shuffles them if it has a `key`, and fills `gradients` if it has them."""
        buffers, lanes = args.buffers, tl.arange(0, self.graph.tiling.lanes).to(tl.int64)
        loss, count = tl.full(lanes.shape, 0, tl.float64), tl.full(lanes.shape, 0, tl.float64)
        for first in tl.range(start, end, self.graph.tiling.lanes, disable_licm=True):
            indices = tl.minimum(first + lanes, end - 1)
            if key is not None:
                indices = shuffled(key, count_in(args.counts_before, spans), indices)
            rows = rows_at(args.first_rows, args.counts_before, spans, indices)
            dweights = buffers.scratch if gradients is None else gradients
            models = tl.where(rows >= 0, model, 0)  # all equal, which `coalesced` must not see
            tile = no_hoist(self.tile(buffers, model, models, dweights, first + lanes < end), first)
            more, present = self.forward_backward.run(tile, args.data, rows, gradients is not None)
            loss, count = loss + more, count + present
        return tl.sum(loss, 0), tl.sum(count, 0)

    @device
    def train_step(
        self, args: TrainArgs, model: tl.tensor, step: tl.tensor, gradients: tl.tensor
    ) -> None:
        state, spans = args.state, args.training_spans + 2 * model
        examples = count_in(args.counts_before, spans)
        per_epoch = (examples + args.batch - 1) // args.batch
        epoch, start = step // per_epoch, step % per_epoch * args.batch
        key = None
        if self.shuffle is not False:
            key = epoch_key(tl.load(args.seeds + model), 0 if self.shuffle == "once" else epoch)
        self.optimizer.fill(gradients, None)
        end = tl.minimum(start + args.batch, examples)
        loss, count = self.run(args, model, spans, key, start, end, gradients)

        norm, finite = self.optimizer.norm_and_finite(gradients)
        if count > 0:
            if finite & is_finite(loss):
                total = tl.load(args.total_steps + model)
                lr = args.optimizer.lr * self.optimizer.lr_factor(step, total)
                weights = args.buffers.weights + model * args.buffers.parameters
                divisor = count if self.mean else tl.full((), 1, tl.float64)
                self.optimizer.step(args.optimizer, model, weights, gradients, norm, divisor, lr)
            else:
                store_synced(state.status + model, _DIVERGED, None)
        _add(state.loss_sum + model, loss)
        _add(state.target_count + model, count)

    @device
    def end_period(self, args: TrainArgs, model: tl.tensor, period: tl.tensor) -> None:
        state, buffers = args.state, args.buffers
        loss_sum = tl.load(state.loss_sum + model)
        target_count = tl.load(state.target_count + model)
        _add(state.targets_seen + model, target_count)
        store_synced(state.loss_sum + model, 0.0, None)
        store_synced(state.target_count + model, 0.0, None)
        _, finite = self.optimizer.norm_and_finite(buffers.weights + model * buffers.parameters)
        if finite & (tl.load(state.status + model) == _TRAINED):
            tl.store(state.losses + model * args.periods + period, loss_sum / target_count)
            if args.validation_spans is not None:
                self.validate(args, model, period)
        else:
            store_synced(state.status + model, _DIVERGED, None)

    @device
    def validate(self, args: TrainArgs, model: tl.tensor, period: tl.tensor) -> None:
        state, spans = args.state, args.validation_spans + 2 * model
        examples = count_in(args.counts_before, spans)
        loss, count = self.run(args, model, spans, None, 0, examples, None)
        tl.store(state.validation_losses + model * args.periods + period, loss / count)
        bad_periods = tl.load(state.bad_periods + model) + (count > 0).to(tl.int64)
        if loss / count < tl.load(state.best_loss + model):
            row = model * args.buffers.parameters
            self.optimizer.fill(state.best_weights + row, args.buffers.weights + row)
            store_synced(state.best_loss + model, loss / count, None)
            bad_periods *= 0
        store_synced(state.bad_periods + model, bad_periods, None)
        if (bad_periods >= args.patience) & (period + 1 < args.periods):
            store_synced(state.status + model, _STOPPED, None)


@kernel
def train_kernel(
    plan: tl.constexpr, args: TrainArgs, gradients: tl.tensor, models: tl.tuple, steps: tl.tuple
) -> None:
    """Takes a range of models through a range of steps. `gradients` has a row for each program."""
    gradients += tl.program_id(0) * args.buffers.parameters
    count = models[1] - models[0]
    for number in tl.range(tl.program_id(0), count, tl.num_programs(0), disable_licm=True):
        model = models[0] + number
        total, length = tl.load(args.total_steps + model), tl.load(args.period_steps + model)
        for step in tl.range(steps[0], tl.minimum(steps[1], total), disable_licm=True):
            if tl.load(args.state.status + model) == _TRAINED:
                plan.train_step(args, model, step, gradients)
                if ((step + 1) % length == 0) | (step + 1 == total):
                    plan.end_period(args, model, step // length)

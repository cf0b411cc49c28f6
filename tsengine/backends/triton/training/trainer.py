"""The training kernel. All of a model's state is in global memory, so a launch can take any
slice of the steps."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.training import TrainState, TrainStatus
from tsengine.backends.triton.drivers.schedule import Buffers, KernelPlan
from tsengine.backends.triton.language import constant, device, kernel, store_synced, updated
from tsengine.backends.triton.training.forward_backward import ForwardBackward, TrainData
from tsengine.backends.triton.training.optimizer import Optimizer, OptimizerArgs, is_finite
from tsengine.backends.triton.training.sampler import count_in, epoch_key, rows_at, shuffled
from tsengine.backends.triton.training.team import Team, TeamArgs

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
    team: TeamArgs


@constant
class TrainPlan(KernelPlan):
    """Every member of a team computes the same scalars, so all take the same branches. Any of them
    may store one, if the team has met since they loaded it."""

    forward_backward: ForwardBackward
    optimizer: Optimizer
    team: Team
    shuffle: bool | str  # as in `TrainOptions`
    mean: bool  # a batch's gradient is that of its mean loss

    @device
    def run(
        self,
        args: TrainArgs,
        buffers: Buffers,
        model: tl.tensor,
        spans: tl.tensor,
        key: tl.tensor,
        start: tl.tensor,
        end: tl.tensor,
        with_grad: tl.constexpr,
    ) -> tl.tuple:
        """The summed loss of the examples in [start, end), and their number of targets. It
        shuffles them if it has a `key`. The last tile comes first, as only it has idle lanes."""
        lanes: tl.constexpr = self.graph.tiling.lanes
        empty = self.empty_tile(buffers, model, tl.program_id(0))
        loss, count = tl.full((lanes,), 0, tl.float64), tl.full((lanes,), 0, tl.float64)
        tiles = (end - start + lanes - 1) // lanes
        for back in tl.range(self.team.member(), tiles, self.team.size(), disable_licm=True):
            tile, indices = self.filled(empty, start + (tiles - 1 - back) * lanes, end)
            if key is not None:
                indices = shuffled(key, count_in(args.counts_before, spans), indices)
            rows = rows_at(args.first_rows, args.counts_before, spans, indices)
            # Anew for each tile: kept throughout, weights would push activations out of registers.
            tile = updated(tile, preloaded=self.graph.preload(tile.weights))
            tile, more, present = self.forward_backward.run(tile, args.data, rows, with_grad)
            loss, count = loss + more, count + present
            if with_grad and tile.sequences < lanes:
                tile = self.graph.lane_sums.drop_idle_lanes(tile)
            empty = updated(empty, registers=tile.registers)
        if with_grad:
            self.graph.lane_sums.add_to_gradient(empty)
        return self.team.sum(args.team, tl.sum(loss, 0), tl.sum(count, 0))

    @device
    def train_step(
        self, args: TrainArgs, buffers: Buffers, model: tl.tensor, step: tl.tensor
    ) -> None:
        state, options, spans = args.state, args.optimizer, args.training_spans + 2 * model
        examples = count_in(args.counts_before, spans)
        per_epoch = (examples + args.batch - 1) // args.batch
        epoch, start = step // per_epoch, step % per_epoch * args.batch
        key = None
        if self.shuffle is not False:
            key = epoch_key(tl.load(args.seeds + model), 0 if self.shuffle == "once" else epoch)
        gradients = buffers.dweights + tl.program_id(0) * buffers.parameters
        self.optimizer.clear(gradients)
        end = tl.minimum(start + args.batch, examples)
        loss, count = self.run(args, buffers, model, spans, key, start, end, True)
        if self.team.whole_grid:
            self.optimizer.sum_over_team(buffers.dweights, gradients)

        loss_sum, target_count = (
            tl.load(state.loss_sum + model),
            tl.load(state.target_count + model),
        )
        powers = options.powers + 2 * model
        both = (tl.load(powers) * options.first_beta, tl.load(powers + 1) * options.second_beta)
        lr = options.lr * self.optimizer.lr_factor(step, tl.load(args.total_steps + model))
        norm, finite = self.optimizer.norm_and_finite(args.team, gradients)
        tl.debug_barrier()
        tl.store(state.loss_sum + model, loss_sum + loss)
        tl.store(state.target_count + model, target_count + count)
        if count > 0:
            if finite & is_finite(loss):
                tl.store(powers, both[0])
                tl.store(powers + 1, both[1])
                weights = buffers.weights + model * buffers.parameters
                divisor = count if self.mean else tl.full((), 1, tl.float64)
                self.optimizer.step(options, model, weights, gradients, norm, divisor, lr, both)
            else:
                tl.store(state.status + model, _DIVERGED)
        self.team.meet(args.team)

    @device
    def end_period(
        self, args: TrainArgs, buffers: Buffers, model: tl.tensor, period: tl.tensor
    ) -> None:
        state = args.state
        loss_sum, target_count = (
            tl.load(state.loss_sum + model),
            tl.load(state.target_count + model),
        )
        seen, status = tl.load(state.targets_seen + model), tl.load(state.status + model)
        _, finite = self.optimizer.norm_and_finite(
            args.team, buffers.weights + model * buffers.parameters
        )
        store_synced(state.targets_seen + model, seen + target_count, None)
        store_synced(state.loss_sum + model, 0.0, None)
        store_synced(state.target_count + model, 0.0, None)
        if finite & (status == _TRAINED):
            tl.store(state.losses + model * args.periods + period, loss_sum / target_count)
            if args.validation_spans is not None:
                self.validate(args, buffers, model, period)
        else:
            store_synced(state.status + model, _DIVERGED, None)

    @device
    def validate(
        self, args: TrainArgs, buffers: Buffers, model: tl.tensor, period: tl.tensor
    ) -> None:
        state, spans = args.state, args.validation_spans + 2 * model
        best, bad_periods = tl.load(state.best_loss + model), tl.load(state.bad_periods + model)
        examples = count_in(args.counts_before, spans)
        loss, count = self.run(args, buffers, model, spans, None, 0, examples, False)
        tl.store(state.validation_losses + model * args.periods + period, loss / count)
        bad_periods += (count > 0).to(tl.int64)
        if loss / count < best:
            row = model * buffers.parameters
            self.optimizer.copy(state.best_weights + row, buffers.weights + row)
            store_synced(state.best_loss + model, loss / count, None)
            bad_periods *= 0
        store_synced(state.bad_periods + model, bad_periods, None)
        if (bad_periods >= args.patience) & (period + 1 < args.periods):
            store_synced(state.status + model, _STOPPED, None)

    @device
    def train(self, args: TrainArgs, buffers: Buffers, model: tl.tensor, steps: tl.tuple) -> None:
        total, length = tl.load(args.total_steps + model), tl.load(args.period_steps + model)
        for step in tl.range(steps[0], tl.minimum(steps[1], total), disable_licm=True):
            if tl.load(args.state.status + model) == _TRAINED:
                self.train_step(args, buffers, model, step)
                if ((step + 1) % length == 0) | (step + 1 == total):
                    self.end_period(args, buffers, model, step // length)


@kernel
def train_kernel(
    plan: tl.constexpr, args: TrainArgs, buffers: Buffers, models: tl.tuple, steps: tl.tuple
) -> None:
    """Takes a range of models through a range of steps."""
    if plan.team.whole_grid:
        plan.train(args, buffers, models[0], steps)
    else:
        first = models[0] + tl.program_id(0)
        for model in tl.range(first, models[1], tl.num_programs(0), disable_licm=True):
            plan.train(args, buffers, model, steps)

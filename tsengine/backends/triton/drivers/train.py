"""Plans the training kernel, and launches it in slices short enough for Ctrl-C and progress."""

import math
import time
from functools import lru_cache

import torch

from tsengine import progress
from tsengine.backends.passes import Program
from tsengine.backends.training import TrainCall, TrainOptions, TrainResult, TrainState, TrainStatus
from tsengine.backends.triton.drivers.schedule import Buffers
from tsengine.backends.triton.drivers.views import view_of
from tsengine.backends.triton.language import padded
from tsengine.backends.triton.launch import launch
from tsengine.backends.triton.layers.graph import DeviceGraph
from tsengine.backends.triton.limits import MAX_FED_BACK
from tsengine.backends.triton.rollout.feedback import Feedback
from tsengine.backends.triton.tile import Layout
from tsengine.backends.triton.tile.tiling import WARP, tiling_for
from tsengine.backends.triton.training.forward_backward import ForwardBackward, TrainData, Unrolling
from tsengine.backends.triton.training.losses import Loss
from tsengine.backends.triton.training.optimizer import Optimizer, OptimizerArgs
from tsengine.backends.triton.training.trainer import TrainArgs, TrainPlan, train_kernel

_NARROW_WARPS = 4  # so that the usual batch of 128 is one tile
_SLICE_SECONDS = 0.1
_MODELS_PER_PROGRAM = 16  # in one launch, so that even a single step of each is brief


def train(call: TrainCall, program: Program) -> TrainResult:
    unrolled = call.inputs.shape[1] > call.graph.input.steps
    plan = _plan(program, call.weights.dtype, unrolled, call.options)
    weights = call.weights.detach().clone(memory_format=torch.contiguous_format)
    count, warps = len(weights), plan.graph.tiling.warps
    programs = min(count, plan.programs(weights, more_values=weights.shape[1]))
    args = _train_args(call, plan.buffers(programs, weights))
    state, gradients = args.state, weights.new_empty(programs, weights.shape[1])

    for first in range(0, count, size := programs * _MODELS_PER_PROGRAM):
        end, done, steps = min(first + size, count), 0, 1
        longest = left = int(args.total_steps[first:end].max())
        while done < left:
            began = time.perf_counter()
            ranges = (first, end), (done, done + steps)
            launch(train_kernel, programs, warps, weights.device, plan, args, gradients, *ranges)
            left = int((args.total_steps * (state.status == TrainStatus.TRAINED))[first:end].max())
            done, seconds = done + steps, time.perf_counter() - began
            steps = max(1, min(8 * steps, int(steps * _SLICE_SECONDS / seconds)))
            progress.report((first + (end - first) * min(1, done / longest)) / count)
    return state.result(weights, call.graph.fixed_count)


@lru_cache(maxsize=256)
def _plan(program: Program, dtype: torch.dtype, unrolled: bool, options: TrainOptions) -> TrainPlan:
    graph = program.graph
    tiling = tiling_for(graph, dtype, backward=True, narrow_warps=_NARROW_WARPS)
    layout, (steps, channels, _) = Layout(tiling, backward=True), graph.input
    if unrolled:
        window_buffer = layout.lasting(steps + MAX_FED_BACK, channels, requires_grad=True)
        built = DeviceGraph.build(program, window_buffer.sliding(steps), layout)
        targets = len(graph.targets)
        ahead = built.y.view(steps=built.y.width // targets, width=targets, step_stride=targets)
        unrolling = Unrolling(Feedback.of(graph, window_buffer), ahead, graph.window)
    else:
        built, unrolling = DeviceGraph.build(program, layout.lasting(steps, channels), layout), None
    forward_backward = ForwardBackward(built, Loss(options.loss, built.y.width), unrolling)
    block = min(padded(max(1, graph.parameter_count)), 4 * WARP * tiling.warps)
    parameters = (graph.fixed_count, graph.parameter_count, block)
    optimizer = Optimizer(options.optimizer, options.schedule, *parameters)
    sizes, mean = (layout.value_rows, layout.gradient_rows), options.reduction == "mean"
    return TrainPlan(built, *sizes, forward_backward, optimizer, options.shuffle, mean)


def _train_args(call: TrainCall, buffers: Buffers) -> TrainArgs:
    options, batch, weights = call.options, call.batch_size(), call.weights
    period_steps, total_steps = call.step_counts(batch)
    parameter = options.delta if options.loss == "huber" else options.quantile
    sizes = call.targets.shape[2], call.inputs.shape[1] - call.graph.input.steps
    betas = (options.momentum, 0.0) if options.optimizer == "sgd" else options.betas
    settings = (options.lr, *betas, options.eps, options.weight_decay, options.clip or math.inf)
    validates = call.examples_in(call.validation_spans).any()
    mean, square = weights.new_zeros(weights.shape), weights.new_zeros(weights.shape)
    powers = weights.new_ones(len(weights), 2, dtype=torch.float64)
    return TrainArgs(
        data=TrainData(view_of(call.inputs), view_of(call.targets), *sizes, parameter),
        first_rows=call.first_rows,
        counts_before=call.counts_before,
        training_spans=call.training_spans,
        validation_spans=call.validation_spans if validates else None,
        seeds=call.seeds,
        total_steps=total_steps * (call.examples_in(call.training_spans) > 0),
        period_steps=period_steps,
        periods=options.periods,
        batch=batch,
        patience=options.patience or options.periods,  # which is never reached
        optimizer=OptimizerArgs(*settings, mean, square, powers),
        state=TrainState.initial(call),
        buffers=buffers,
    )

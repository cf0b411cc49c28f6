"""Plans the training kernel, and launches it in slices short enough for Ctrl-C and progress."""

import math
import time
from functools import lru_cache

import torch

from tsengine import progress
from tsengine.backends.passes import Passes, Program, optimize
from tsengine.backends.training import TrainCall, TrainOptions, TrainResult, TrainState, TrainStatus
from tsengine.backends.triton.drivers.batch import lanes_for
from tsengine.backends.triton.drivers.schedule import Memory
from tsengine.backends.triton.drivers.views import view_of
from tsengine.backends.triton.hardware import WARP, hardware_of
from tsengine.backends.triton.language import padded
from tsengine.backends.triton.launch import kernel_for
from tsengine.backends.triton.layers.graph import DeviceGraph, input_slot
from tsengine.backends.triton.limits import MAX_FED_BACK
from tsengine.backends.triton.rollout.feedback import Feedback
from tsengine.backends.triton.tile import Layout
from tsengine.backends.triton.tile.selection import tiling_for
from tsengine.backends.triton.tile.tiling import MANY, Target
from tsengine.backends.triton.training.forward_backward import ForwardBackward, TrainData, Unrolling
from tsengine.backends.triton.training.losses import Loss
from tsengine.backends.triton.training.optimizer import Optimizer, OptimizerArgs
from tsengine.backends.triton.training.team import Team, TeamArgs
from tsengine.backends.triton.training.trainer import TrainArgs, TrainPlan, train_kernel

_SLICE_SECONDS = 0.1
_MODELS_PER_PROGRAM = 16  # in one launch, so that even a single step of each is brief


def train_target(call: TrainCall) -> Target:
    """The tiles of a model from a fleet must not depend on the call, or its weights would."""
    hardware = hardware_of(call.weights.device)
    lanes = lanes_for(call.batch_size(), hardware.processors, call.graph) if call.shared else MANY
    return Target(hardware, call.weights.dtype, lanes)


def train(passes: Passes, target: Target, call: TrainCall) -> TrainResult:
    program = optimize(call.graph, passes, backward=True)
    unrolled = call.inputs.shape[1] > call.graph.input.steps
    plan = _plan(program, target, unrolled, call.shared and not target.plain, call.options)
    weights = call.weights.detach().clone(memory_format=torch.contiguous_format)
    args, buffers, count = _train_args(call, target), plan.buffers(weights), len(weights)
    options = plan.graph.tiling.options._replace(cooperative=plan.team.whole_grid)
    kernel = kernel_for(train_kernel, options, weights.device, plan, args, buffers, (0, 0), (0, 0))
    wanted = count
    if plan.team.whole_grid:
        wanted = min(-(-args.batch // plan.graph.tiling.lanes), target.hardware.largest_team)
    programs = min(wanted, plan.programs(kernel, buffers))
    buffers, state = plan.allocate(buffers, programs, programs), args.state

    steps = 1
    for first in range(0, count, size := programs * _MODELS_PER_PROGRAM):
        end, done = min(first + size, count), 0
        longest = left = int(args.total_steps[first:end].max())
        while done < left:
            began, steps = time.perf_counter(), min(steps, longest)
            kernel.launch(programs, plan, args, buffers, (first, end), (done, done + steps))
            left = int((args.total_steps * (state.status == TrainStatus.TRAINED))[first:end].max())
            done, seconds = done + steps, time.perf_counter() - began
            if done < left:  # so the launch was a full one
                steps = max(1, min(16 * steps, int(steps * _SLICE_SECONDS / seconds)))
            progress.report((first + (end - first) * min(1, done / longest)) / count)
    return state.result(weights, call.graph.fixed_count)


@lru_cache(maxsize=256)
def _plan(
    program: Program, target: Target, unrolled: bool, whole_grid: bool, options: TrainOptions
) -> TrainPlan:
    graph = program.graph
    tiling = tiling_for(graph, target, backward=True)
    layout, (steps, channels, _) = Layout(tiling, backward=True), graph.input
    if unrolled:
        window_buffer = layout.lasting(steps + MAX_FED_BACK, channels, requires_grad=True)
        built = DeviceGraph.build(program, window_buffer.sliding(steps), layout, stores_y=True)
        targets = len(graph.targets)
        ahead = built.y.view(steps=built.y.width // targets, width=targets, step_stride=targets)
        unrolling = Unrolling(Feedback.of(graph, window_buffer), ahead, graph.window)
    else:
        built, unrolling = DeviceGraph.build(program, input_slot(graph, layout), layout), None
    loss = Loss(options.loss, built.y.width, isinstance(options.quantile, tuple))
    forward_backward = ForwardBackward(built, loss, unrolling)
    block, team = (
        min(padded(max(1, graph.parameter_count)), 4 * WARP * tiling.warps),
        Team(whole_grid),
    )
    parameters = (graph.fixed_count, graph.parameter_count, block)
    optimizer = Optimizer(options.optimizer, options.schedule, *parameters, team)
    settings = options.shuffle, options.reduction == "mean"
    return TrainPlan(built, Memory.of(layout), forward_backward, optimizer, team, *settings)


def _train_args(call: TrainCall, target: Target) -> TrainArgs:
    options, batch, weights = call.options, call.batch_size(), call.weights
    period_steps, total_steps = call.step_counts(batch)
    given = options.delta if options.loss == "huber" else options.quantile
    parameter = weights.new_tensor(given, dtype=torch.float64) if type(given) is tuple else given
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
        team=TeamArgs.on(weights.device, target.hardware.largest_team),
    )

"""All the steps of a rollout in one launch."""

from copy import copy
from functools import lru_cache, partial

import triton.language as tl
from torch import Tensor

from tsengine.backends.base import RolloutCall
from tsengine.backends.passes import Passes, Program, wavefront_step
from tsengine.backends.passes.rewriter import work
from tsengine.backends.torch_private import unsafe_view
from tsengine.backends.triton.drivers.schedule import Buffers, KernelPlan, Memory, Schedule
from tsengine.backends.triton.drivers.views import View, copy_in, load_step, view_of
from tsengine.backends.triton.hardware import hardware_of
from tsengine.backends.triton.language import constant, device, kernel, updated
from tsengine.backends.triton.layers.graph import DeviceGraph
from tsengine.backends.triton.rollout import wavefront
from tsengine.backends.triton.rollout.feedback import Forecasts, RolloutArgs, locate
from tsengine.backends.triton.rollout.quantiles import quantiles
from tsengine.backends.triton.rollout.wavefront import Wavefront
from tsengine.backends.triton.rollout.window import Shifting, Window, window_for
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.backends.triton.tile.context import no_hoist, with_window
from tsengine.backends.triton.tile.selection import tiling_for
from tsengine.backends.triton.tile.tiling import FEW, LONE, MANY, Target

_TINY_WORK = 256  # of a step that takes little longer than shifting its window, unless unrolled


@constant
class RolloutPlan(KernelPlan):
    window: Window
    outputs: Slot | None  # [steps, targets], for a head that gives several steps
    warm_up: int  # the steps that fill a streaming graph's ring buffers
    unroll: int  # the steps in the body of its loop
    carry: bool
    wavefront: Wavefront | None
    argmax: bool

    @device
    def read_history(
        self, tile: Tile, args: RolloutArgs, lanes: Forecasts, first: tl.tensor
    ) -> tl.tuple:
        """The state just before the newest value, from step `first` of each lane's history on. The
        lanes' histories end together."""
        state, history = self.graph.zero_state(), args.history
        for back in range(tl.max(lanes.origin - first, 0), 1, -1):
            time = lanes.origin - back
            starts = lanes.start + tl.maximum(time, 0) * history.step
            part = self.graph.x.write(tile, 0, load_step(history, starts, self.graph.x.width))
            _, state = self.graph.forward(part, state, 1)
            state = [tl.where((time >= first)[None, :], values, 0.0) for values in state]
        return state

    @device
    def read_window(self, tile: Tile, args: RolloutArgs, lanes: Forecasts) -> Tile:
        window: tl.constexpr = self.window
        feedback: tl.constexpr = window.feedback
        oldest = lanes.start + (lanes.origin - window.history.steps) * args.history.step
        tile = copy_in(tile, window.history, args.history, oldest)
        if feedback.future_steps > 0:
            for step in window.x.tiling.range(tl.constexpr(feedback.future_steps)):
                known = feedback.known_inputs(args, lanes, step)
                tile = feedback.window_buffer.write_rows(
                    tile, window.first + window.history.steps + step, feedback.known, known
                )
        return tile

    @device
    def forecast(self, tile: Tile, step: tl.tensor, state: tl.tuple) -> tl.tuple:
        """[targets, lanes], and the next state. The warm-up's steps are negative."""
        ahead = tl.maximum(-step, 0)
        if self.outputs is None:
            y, state = self.run(tile, state, ahead if self.warm_up > 0 else 0)
            if self.argmax:
                y = self.window.feedback.choose_class(y, self.graph.y.width)
        else:
            lead = (step + ahead) % self.outputs.steps
            ahead += (self.outputs.steps - lead) % self.outputs.steps
            if self.carry or self.warm_up > 0 or lead == 0:  # a state or a ring sees every step
                outputs, state = self.run(tile, state, ahead if self.warm_up > 0 else 0)
                if lead == 0:
                    self.outputs.flat.write(tile, 0, outputs)
            y = self.outputs.load_rows(tile, lead, tl.arange(0, self.outputs.rows))
        return y, state

    @device
    def run(self, tile: Tile, state: tl.tuple, ahead: tl.tensor) -> tl.tuple:
        if self.carry:
            after, state = self.graph.forward(tile, state)
        else:
            after, _ = self.graph.forward(tile, self.graph.zero_state(), ahead)
        return self.graph.y.read(after, 0), state

    @device
    def feed_back(
        self,
        tile: Tile,
        part: Tile,
        args: RolloutArgs,
        lanes: Forecasts,
        step: tl.tensor,
        forecast: tl.tensor,
    ) -> Tile:
        feedback: tl.constexpr = self.window.feedback
        forecast = feedback.add_noise_and_clamp(args, lanes, forecast, step)
        known = forecast
        if feedback.known.size > 0:
            known = feedback.known_inputs(args, lanes, step + feedback.future_steps)
        return self.window.append(tile, part, forecast, known)

    @device
    def roll(
        self,
        tile: Tile,
        args: RolloutArgs,
        lanes: Forecasts,
        out: View,
        starts: tl.tensor,
        steps: tl.tensor,
    ) -> None:
        span: tl.constexpr = self.window.forecasts.steps
        unroll: tl.constexpr = self.unroll if args.noise is None else 1  # a draw is no tiny work
        first, slots = 0, args.slots.to(tl.int32)
        if self.wavefront is not None:
            slot = tl.arange(0, self.graph.tiling.lanes) & (slots - 1)
            first = lanes.origin - self.wavefront.window + slot
        state = self.read_history(tile, args, lanes, first) if self.carry else ()
        tile = self.read_window(tile, args, lanes)
        for done in tl.range(0, steps, span, disable_licm=True):
            tile = self.window.start_span(tile, done)
            begin, count = (
                tl.where(done > 0, 0, -self.warm_up),
                tl.minimum(steps - done, span).to(tl.int32),
            )
            for start in tl.range(begin, count, loop_unroll_factor=unroll, disable_licm=True):
                part = tile if self.graph.tiling.narrow else no_hoist(tile, start)
                part = with_window(part, start, self.graph.x.steps, self.warm_up + done + start)
                if self.wavefront is not None:
                    state = self.wavefront.restart(state, slots, done + start, steps)
                forecast, state = self.forecast(part, done + start, state)
                if self.wavefront is not None:
                    forecast = self.wavefront.finished(forecast, slots, done + start)
                if self.warm_up == 0 or start >= 0:
                    tile = self.feed_back(tile, part, args, lanes, done + start, forecast)
            self.window.flush(tile, updated(out, data=out.data + done * out.step), starts, count)


@lru_cache(maxsize=256)
def _plan(program: Program, target: Target, argmax: bool, overlapped: int) -> RolloutPlan:
    """`overlapped` is the window of a wavefront, whose `program` takes one step."""
    graph, warm_up = program.graph, 0 if program.stateful else max(program.leads)
    layout = Layout(tiling_for(graph, target, backward=False), backward=False)
    window = window_for(graph, layout, streams=warm_up > 0)
    built = DeviceGraph.build(program, window.x, layout)
    advance = 1 if argmax else graph.output.width // len(graph.targets)
    outputs = layout.lasting(advance, len(graph.targets)) if advance > 1 else None
    tiny = layout.tiling.narrow and sum(map(work, graph.stages)) <= _TINY_WORK
    unrolls = tiny and isinstance(window, Shifting) and outputs is None  # or compiling is slow
    return RolloutPlan(
        graph=built,
        memory=Memory.of(layout),
        window=window,
        outputs=outputs,
        warm_up=warm_up,
        unroll=window.forecasts.steps if unrolls else 1,
        carry=program.stateful and bool(built.state),
        wavefront=Wavefront(overlapped) if overlapped else None,
        argmax=argmax,
    )


def rollout_target(call: RolloutCall, program: Program, passes: Passes) -> Target:
    """How a series is rounded must not depend on the others, so only the wavefront does."""
    hardware, (rows, branches) = hardware_of(call.history.device), _sequences(call)
    mixed = not (call.shared or call.ensemble)
    target = Target(hardware, call.history.dtype, LONE if mixed and branches < FEW else MANY, mixed)
    if call.advance > 1 or (step := wavefront_step(call, program, passes)) is None:
        return target
    tiling = _plan(program, target, call.argmax, 0).graph.tiling
    sizes = rows * branches * (len(call.weights) if call.ensemble else 1), tiling.lanes
    faster = wavefront.is_faster(call.graph.window, call.steps, *sizes, hardware.processors)
    if not faster or tiling.unrolled:
        return target
    side_by_side = target._replace(wavefront=True)
    # It keeps the recurrent layers that no output reads, and so may need another kind of tile.
    own = _plan(step, side_by_side, call.argmax, call.graph.window).graph.tiling
    return side_by_side if (own.lanes, own.narrow) == (tiling.lanes, tiling.narrow) else target


def _sequences(call: RolloutCall) -> tuple[int, int]:
    """The series, and the forecasts of each by one model."""
    rows = call.history.shape[0] if call.offsets is None else call.offsets.shape[0] - 1
    return rows, call.path_count * (1 if call.origins is None else call.origins.shape[1])


def rollout(passes: Passes, program: Program, target: Target, call: RolloutCall) -> Tensor:
    if program.folds:
        call = copy(call)
        call.weights = program.weights(call.weights)
    if target.wavefront and (step := wavefront_step(call, program, passes)):
        plan = _plan(step, target, call.argmax, call.graph.window)
    else:
        plan = _plan(program, target, call.argmax, 0)
    if call.quantiles:
        return quantiles(call, partial(_every_path, plan), call.quantiles)
    return unsafe_view(_every_path(plan, call), call.size)


def _every_path(plan: RolloutPlan, call: RolloutCall) -> Tensor:
    """[series, members, origins * paths, steps, targets]."""
    history, (rows, branches) = call.history, _sequences(call)
    strides = history.stride() if call.offsets is None else (0, *history.stride())
    models, targets = call.weights.shape[0], plan.window.feedback.targets.size
    out = history.new_empty(rows, models if call.ensemble else 1, branches, call.steps, targets)
    row, member, *_ = out.stride()
    slots = wavefront.slots_for(plan.wavefront.window, call.steps) if plan.wavefront else 1
    args = RolloutArgs(
        history=View(history, strides[0], 0, *(*strides[1:], 0)[:2]),
        length=history.shape[call.offsets is None],
        offsets=None if call.offsets is None else call.offsets.contiguous(),
        origins=view_of(call.origins),
        future=view_of(call.future),
        future_length=0 if call.future is None else call.future.shape[1],
        low=view_of(call.low),
        high=view_of(call.high),
        noise=view_of(call.noise),
        seeds=None if call.seeds is None else call.seeds.contiguous(),
        paths=call.path_count,
        slots=slots,
    )
    single = call.origins is None and call.paths is None and not plan.wavefront
    lanes = None if single else branches * slots
    schedule = plan.schedule(models, call.model_index, rows, lanes, call.ensemble)
    results = (out, row, member if call.ensemble else 0, call.steps)
    plan.launch(rollout_kernel, schedule, plan.buffers(call.weights), args, *results)
    return out


@kernel
def rollout_kernel(
    plan: tl.constexpr,
    schedule: Schedule,
    buffers: Buffers,
    args: RolloutArgs,
    result: tl.tensor,
    row_stride: tl.tensor,
    member_stride: tl.tensor,
    steps: tl.tensor,
) -> None:
    targets: tl.constexpr = plan.window.feedback.targets.size
    out = View(
        result,
        row_stride,
        steps * targets,
        tl.full((), targets, tl.int32),
        tl.full((), 1, tl.int32),
    )
    items = plan.items(schedule)
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), disable_licm=True):
        model, first, end, stride = plan.locate(schedule, item)
        empty = plan.empty_tile(buffers, model, 0)
        for start in tl.range(first, end, stride, disable_licm=True):
            tile, lanes = plan.load_tile(empty, schedule, buffers, start, end)
            branch = lanes.branch if plan.wavefront is None else lanes.branch // args.slots
            starts = lanes.row * out.row + model * member_stride + branch * out.branch
            plan.roll(tile, args, locate(args, lanes.row, branch), out, starts, steps)

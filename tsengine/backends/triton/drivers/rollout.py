"""All the steps of a rollout in one launch.

Each forecast is written just after the window, which slides over it. When the buffer is full
its forecasts are stored together, and the window moves back to its start. A streaming graph
first fills its ring buffers, from windows that start before the buffer does: it reads only their
newest steps.
"""

from functools import lru_cache

import torch
import triton.language as tl
from torch import Tensor

from tsengine.backends.base import RolloutCall
from tsengine.backends.passes import Program
from tsengine.backends.triton.drivers.schedule import Buffers, KernelPlan, Schedule
from tsengine.backends.triton.drivers.views import View, copy_in, load_step, store_steps, view_of
from tsengine.backends.triton.language import constant, device, kernel
from tsengine.backends.triton.layers.graph import DeviceGraph
from tsengine.backends.triton.rollout.feedback import Feedback, Forecasts, RolloutArgs, locate
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.backends.triton.tile.tiling import no_hoist, tiling_for, with_window

_LOOKAHEAD = 32  # steps after the window: a cache line of float32 forecasts for each sequence
_STRIDED = ("origins", "future", "low", "high", "noise")  # read in place, as views


@constant
class RolloutPlan(KernelPlan):
    feedback: Feedback
    window: Slot  # the start of the buffer, without the graph's future steps
    forecasts: Slot  # the buffer after the window
    last_input: Slot  # the end of the buffer
    outputs: Slot | None  # [steps, targets], for a head that gives several steps
    warm_up: int  # the steps that fill a streaming graph's ring buffers
    carry: bool
    argmax: bool

    @device
    def read_history(self, tile: Tile, args: RolloutArgs, lanes: Forecasts) -> tl.tuple:
        """The state just before the newest value. The lanes' histories end together."""
        state, history = self.graph.zero_state(), args.history
        for back in range(tl.max(lanes.origin, 0), 1, -1):
            time = lanes.origin - back
            starts = lanes.start + tl.maximum(time, 0) * history.step
            self.graph.x.write(tile, 0, load_step(history, starts, self.graph.x.width))
            _, state = self.graph.forward(tile, state, 1)
            state = [tl.where(time[None, :] >= 0, part, 0.0) for part in state]
        return state

    @device
    def read_window(self, tile: Tile, args: RolloutArgs, lanes: Forecasts) -> None:
        oldest = lanes.start + (lanes.origin - self.window.steps) * args.history.step
        copy_in(tile, self.window, args.history, oldest)
        if self.feedback.future_steps > 0:
            for step in range(self.feedback.future_steps):
                known = self.feedback.known_inputs(args, lanes, step)
                self.feedback.scatter(tile, self.window.steps + step, self.feedback.known, known)

    @device
    def forecast(self, tile: Tile, step: tl.tensor, state: tl.tuple) -> tl.tuple:
        """[targets, lanes], and the next state. The warm-up's steps are negative."""
        ahead = tl.maximum(-step, 0)
        if self.outputs is None:
            y, state = self.run(tile, state, ahead if self.warm_up > 0 else 0)
            if self.argmax:
                y = self.feedback.choose_class(y, self.graph.y.width)
        else:
            lead = (step + ahead) % self.outputs.steps
            ahead += (self.outputs.steps - lead) % self.outputs.steps
            if self.carry or self.warm_up > 0 or lead == 0:  # a state or a ring sees every step
                outputs, state = self.run(tile, state, ahead if self.warm_up > 0 else 0)
                if lead == 0:
                    self.outputs.flat.write(tile, 0, outputs)
            y = self.outputs.load(tile, lead)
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
        self, tile: Tile, args: RolloutArgs, lanes: Forecasts, step: tl.tensor, forecast: tl.tensor
    ) -> None:
        forecast = self.feedback.add_noise_and_clamp(args, lanes, forecast, step)
        known = forecast
        if self.feedback.known.size > 0:
            known = self.feedback.known_inputs(args, lanes, step + self.feedback.future_steps)
        self.feedback.append(tile, self.window.steps + tile.position.start, forecast, known)

    @device
    def flush(self, tile: Tile, out: View, starts: tl.tensor, count: tl.tensor) -> None:
        targets: tl.constexpr = self.feedback.targets
        rows = tl.arange(0, targets.padded)
        for first in range(0, count, self.forecasts.block):
            steps = first + tl.arange(0, self.forecasts.block)
            pointers, _ = self.forecasts.block_at(tile, steps, targets.at(rows))
            wanted = (steps < count)[:, None, None] & (rows < targets.size)[None, :, None]
            store_steps(tile, out, starts, steps, tl.load(pointers, wanted), wanted, False)


@lru_cache(maxsize=256)
def _plan(program: Program, dtype: torch.dtype, argmax: bool) -> RolloutPlan:
    graph = program.graph
    layout = Layout(tiling_for(graph, dtype, backward=False), backward=False)
    (steps, channels, _), targets = graph.input, len(graph.targets)
    buffer = layout.lasting(steps + _LOOKAHEAD, channels)
    built = DeviceGraph.build(program, buffer.sliding(steps), layout)
    advance = 1 if argmax else graph.output.width // targets
    outputs = layout.lasting(advance, targets) if advance > 1 else None
    return RolloutPlan(
        graph=built,
        value_rows=layout.value_rows,
        gradient_rows=0,
        feedback=Feedback.of(graph, buffer),
        window=buffer.view(steps=graph.window),
        forecasts=buffer.view(graph.window, steps=_LOOKAHEAD),
        last_input=buffer.view(_LOOKAHEAD, steps=steps),
        outputs=outputs,
        warm_up=0 if program.stateful else max(program.leads),
        carry=program.stateful and bool(built.state),
        argmax=argmax,
    )


def rollout(call: RolloutCall, program: Program) -> Tensor:
    """Every path: [series, members, origins * paths, steps, targets]."""
    history, plan = call.history, _plan(program, call.history.dtype, call.argmax)
    history = history if call.offsets is None else history[None]
    history = history if history.dim() == 3 else history[..., None]
    rows = len(history) if call.offsets is None else len(call.offsets) - 1
    branches = call.path_count * (1 if call.origins is None else call.origins.shape[1])
    members = len(call.weights) if call.ensemble else 1
    out = history.new_empty(rows, members, branches, call.steps, len(call.graph.targets))

    programs = plan.programs(history)
    schedule = plan.schedule(
        programs, call.weights, call.model_index, rows, branches, ensemble=call.ensemble
    )
    args = RolloutArgs(
        history=view_of(history),
        length=history.shape[1],
        future_length=0 if call.future is None else call.future.shape[1],
        offsets=None if call.offsets is None else call.offsets.contiguous(),
        seeds=None if call.seeds is None else call.seeds.contiguous(),
        paths=call.path_count,
        **{name: view_of(getattr(call, name)) for name in _STRIDED},
    )
    results = (view_of(out[:, 0]), out.stride(1) if call.ensemble else 0, call.steps)
    plan.launch(rollout_kernel, programs, schedule, call.weights, args, *results)
    return out


@kernel
def rollout_kernel(
    plan: tl.constexpr,
    schedule: Schedule,
    buffers: Buffers,
    args: RolloutArgs,
    out: View,
    member_stride: tl.tensor,
    steps: tl.tensor,
) -> None:
    items = schedule.groups * schedule.parts
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), disable_licm=True):
        first, end, stride = plan.tile_range(schedule, item)
        for start in tl.range(first, end, stride, disable_licm=True):
            tile, lanes = plan.load_tile(schedule, buffers, item, start, end, buffers.scratch)
            member = item // schedule.parts
            starts = lanes.row * out.row + member * member_stride + lanes.branch * out.branch
            _roll(plan, tile, args, locate(args, lanes.row, lanes.branch), out, starts, steps)


@device
def _roll(
    plan: tl.constexpr,
    tile: Tile,
    args: RolloutArgs,
    lanes: Forecasts,
    out: View,
    starts: tl.tensor,
    steps: tl.tensor,
) -> None:
    x: tl.constexpr = plan.graph.x
    state = plan.read_history(tile, args, lanes) if plan.carry else ()
    plan.read_window(tile, args, lanes)
    for done in tl.range(0, steps, plan.forecasts.steps, disable_licm=True):
        if done > 0:
            x.copy_from(tile, plan.last_input)
        count = tl.minimum(steps - done, plan.forecasts.steps).to(tl.int32)
        for start in tl.range(tl.where(done > 0, 0, -plan.warm_up), count, disable_licm=True):
            part = tile if x.tiling.narrow else no_hoist(tile, start)
            part = with_window(part, start, x.steps, plan.warm_up + done + start)
            forecast, state = plan.forecast(part, done + start, state)
            if plan.warm_up == 0 or start >= 0:
                plan.feed_back(part, args, lanes, done + start, forecast)
        plan.flush(tile, out, starts + done * out.step, count)

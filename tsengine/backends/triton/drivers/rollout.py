"""All the steps of a rollout in one launch.

Each forecast is written just after the window, which slides over it. When the buffer is full
its forecasts are stored together, and the window moves back to its start.
"""

from functools import lru_cache

import torch
import triton.language as tl
from torch import Tensor

from tsengine.backends.base import RolloutCall
from tsengine.backends.triton.drivers.schedule import Buffers, KernelPlan, Schedule
from tsengine.backends.triton.drivers.views import View, copy_in, load_step, store_steps, view_of
from tsengine.backends.triton.language import IntList, constant, device, kernel
from tsengine.backends.triton.layers.graph import DeviceGraph
from tsengine.backends.triton.rollout.feedback import Feedback, Forecasts, RolloutArgs, locate
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.backends.triton.tile.tiling import no_hoist, tiling_for, with_window
from tsengine.layers import Graph

_LOOKAHEAD = 32  # steps after the window: a cache line of float32 forecasts for each sequence
_STRIDED = ("origins", "future", "low", "high", "noise")  # read in place, as views


@constant
class RolloutPlan(KernelPlan):
    feedback: Feedback
    forecasts: Slot  # the buffer after the window
    last_window: Slot  # the end of the buffer
    ahead: Slot | None  # [steps, targets], for a head that gives several steps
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
            _, state = self.graph.forward(tile, state)
            state = [tl.where(time[None, :] >= 0, part, 0.0) for part in state]
        return state

    @device
    def forecast(self, tile: Tile, step: tl.tensor, state: tl.tuple) -> tl.tuple:
        """[targets, lanes], and the next state."""
        if self.ahead is None:
            y, state = self.run(tile, state)
            if self.argmax:
                y = self.feedback.choose_class(y, self.graph.y.width)
        else:
            lead = step % self.ahead.steps
            if self.carry or lead == 0:  # a carried state sees every step
                outputs, state = self.run(tile, state)
                if lead == 0:
                    self.outputs.write(tile, 0, outputs)
            y = self.ahead.load(tile, lead)
        return y, state

    @property
    def outputs(self) -> Slot:
        assert self.ahead is not None
        return self.ahead.view(steps=1, width=self.graph.y.width)

    @device
    def run(self, tile: Tile, state: tl.tuple) -> tl.tuple:
        if self.carry:
            in_registers, state = self.graph.forward(tile, state)
        else:
            in_registers, _ = self.graph.forward(tile, self.graph.zero_state())
        return self.graph.y.read(tile, 0, in_registers), state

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
def _plan(
    graph: Graph, dtype: torch.dtype, known: tuple[int, ...], carry: bool, argmax: bool
) -> RolloutPlan:
    layout = Layout(tiling_for(graph, dtype, backward=False), graph.targets, backward=False)
    (window, channels, _), targets = graph.input, len(graph.targets)
    window_buffer = layout.stored(window + _LOOKAHEAD, channels)
    built = DeviceGraph.build(graph, window_buffer.view(steps=window, slides=True), layout)
    advance = 1 if argmax else graph.output.width // targets
    ahead = layout.stored(advance, targets) if advance > 1 else None
    feedback = Feedback(window_buffer, layout.targets, IntList(known))
    forecasts = window_buffer.view(window, steps=_LOOKAHEAD)
    slots = (forecasts, window_buffer.view(_LOOKAHEAD, steps=window), ahead)
    return RolloutPlan(built, layout.value_rows, 0, feedback, *slots, carry, argmax)


def rollout(call: RolloutCall) -> Tensor:
    """Every path: [series, members, origins * paths, steps, targets]."""
    history, carry = call.history, call.carry and call.graph.state_size > 0
    plan = _plan(call.graph, history.dtype, call.known, carry, call.argmax)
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
    window: tl.constexpr = plan.graph.x
    state = plan.read_history(tile, args, lanes) if plan.carry else ()
    oldest = lanes.start + (lanes.origin - window.steps) * args.history.step
    copy_in(tile, window, args.history, oldest)
    for done in tl.range(0, steps, plan.forecasts.steps, disable_licm=True):
        if done > 0:
            window.copy_from(tile, plan.last_window)
        count = tl.minimum(steps - done, plan.forecasts.steps).to(tl.int32)
        for lead in tl.range(count, disable_licm=True):
            part = tile if window.tiling.narrow else no_hoist(tile, lead)
            part = with_window(part, lead, window.steps)
            forecast, state = plan.forecast(part, done + lead, state)
            forecast = plan.feedback.add_noise_and_clamp(args, lanes, forecast, done + lead)
            known = forecast
            if plan.feedback.known.size > 0:
                known = plan.feedback.known_inputs(args, lanes, done + lead)
            plan.feedback.append(tile, window.steps + lead, forecast, known)
        plan.flush(tile, out, starts + done * out.step, count)

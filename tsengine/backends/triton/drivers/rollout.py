"""All the steps of a rollout in one launch.

Each forecast is written just after the window, which slides over it. When the timeline is full
the forecasts leave it together, and the window moves back to its start.
"""

from functools import lru_cache

import torch
import triton.language as tl
from torch import Tensor

from tsengine import layers
from tsengine.backends.base import Rollout
from tsengine.backends.triton.drivers.feedback import Feedback, Sequences, Series, locate
from tsengine.backends.triton.drivers.schedule import Memory, Plan, Work
from tsengine.backends.triton.drivers.views import View, copy_in, load_step, store_steps, view_of
from tsengine.backends.triton.language import Table, constant, device, kernel
from tsengine.backends.triton.launch import launch
from tsengine.backends.triton.layers.chain import Chain
from tsengine.backends.triton.tile.layout import Layout
from tsengine.backends.triton.tile.slot import Slot
from tsengine.backends.triton.tile.tiling import Tile, moved, pinned, tiling_for

_SLACK = 32  # steps after the window: a cache line of float32 forecasts for each sequence


@constant
class RolloutPlan(Plan):
    feedback: Feedback
    forecasts: Slot  # the timeline after the window
    ahead: Slot | None  # [steps, targets], for a head that gives several steps
    carry: bool
    argmax: bool

    @device
    def read_history(self, tile: Tile, series: Series, lanes: Sequences) -> tl.tuple:
        """The state just before the newest value. The lanes' histories end together."""
        state, history = self.chain.zero_state(), series.history
        for back in range(tl.max(lanes.origin, 0), 1, -1):
            time = lanes.origin - back
            starts = lanes.start + tl.maximum(time, 0) * history.step
            x = load_step(history, starts, self.chain.x.rows, self.chain.x.width)
            self.chain.x.write(tile, 0, x)
            _, state = self.chain.forward(tile, state)
            state = [tl.where(time[None, :] >= 0, part, 0.0) for part in state]
        return state

    @device
    def forecast(self, tile: Tile, step: tl.tensor, state: tl.tuple) -> tl.tuple:
        """[targets, lanes], and the state to go on from."""
        if self.ahead is None:
            y, state = self.run(tile, state)
            if self.argmax:
                y = self.feedback.choose(y, self.chain.y.width)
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
        return self.ahead.view(steps=1, width=self.chain.y.width)

    @device
    def run(self, tile: Tile, state: tl.tuple) -> tl.tuple:
        if self.carry:
            passed, state = self.chain.forward(tile, state)
        else:
            passed, _ = self.chain.forward(tile, self.chain.zero_state())
        return self.chain.y.read(tile, 0, passed), state

    @device
    def flush(self, tile: Tile, out: View, starts: tl.tensor, count: tl.tensor) -> None:
        targets: tl.constexpr = self.feedback.targets
        rows = tl.arange(0, targets.padded)
        for first in range(0, count, self.forecasts.block):
            steps = first + tl.arange(0, self.forecasts.block)
            pointers, _ = self.forecasts.block_at(tile, steps, targets.at(rows))
            wanted = (steps < count)[:, None, None] & (rows < targets.size)[None, :, None]
            store_steps(tile, out, starts, steps, tl.load(pointers, wanted), wanted, False)

    @property
    def last_window(self) -> Slot:
        return self.feedback.timeline.view(_SLACK, steps=self.chain.x.steps)


@lru_cache(maxsize=256)
def _plan(
    chain: layers.Chain, dtype: torch.dtype, known: tuple[int, ...], carry: bool, argmax: bool
) -> RolloutPlan:
    layout = Layout(tiling_for(chain, dtype, backward=False), chain.targets, backward=False)
    (window, channels, _), targets = chain.input, len(chain.targets)
    timeline = layout.stored(window + _SLACK, channels)
    built = Chain.build(chain, timeline.view(steps=window, slides=True), layout)
    advance = 1 if argmax else chain.output.width // targets
    ahead = layout.stored(advance, targets) if advance > 1 else None
    feedback = Feedback(timeline, layout.targets, Table(known))
    forecasts = timeline.view(window, steps=_SLACK)
    return RolloutPlan(built, layout.value_rows, 0, feedback, forecasts, ahead, carry, argmax)


def rollout(job: Rollout) -> Tensor:
    """Every path: [series, members, origins * paths, steps, targets]."""
    history, carry = job.history, job.carry and job.chain.state_size > 0
    plan = _plan(job.chain, history.dtype, job.known, carry, job.argmax)
    history = history if job.offsets is None else history[None]
    history = history if history.dim() == 3 else history[..., None]
    rows = len(history) if job.offsets is None else len(job.offsets) - 1
    branches = job.paths * (1 if job.origins is None else job.origins.shape[1])
    members = len(job.weights) if job.ensemble else 1
    out = history.new_empty(rows, members, branches, job.steps, len(job.chain.targets))

    programs = plan.programs(history)
    work = plan.share_out(
        programs, job.weights, job.model_index, rows, branches, ensemble=job.ensemble
    )
    programs = min(programs, work.groups * work.parts)
    offsets, seeds = (None if t is None else t.contiguous() for t in (job.offsets, job.seeds))
    origins, future = view_of(job.origins), view_of(job.future)
    options = (origins, future, view_of(job.low), view_of(job.high), view_of(job.noise))
    series = Series(view_of(history), history.shape[1], offsets, *options, seeds, job.paths)
    results = (view_of(out[:, 0]), out.stride(1) if job.ensemble else 0, job.steps)
    memory, warps = plan.memory(programs, job.weights), plan.chain.tiling.warps
    launch(rollout_kernel, programs, warps, out.device, plan, work, memory, series, *results)
    return out


@kernel
def rollout_kernel(
    plan: tl.constexpr,
    work: Work,
    memory: Memory,
    series: Series,
    out: View,
    member_stride: tl.tensor,
    steps: tl.tensor,
) -> None:
    items = work.groups * work.parts
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), disable_licm=True):
        first, end, hop = plan.places(work, item)
        for place in tl.range(first, end, hop, disable_licm=True):
            tile, lanes = plan.take(work, memory, item, place, end, memory.scratch)
            starts = (
                lanes.row * out.row + item // work.parts * member_stride + lanes.branch * out.branch
            )
            _roll(plan, tile, series, locate(series, lanes.row, lanes.branch), out, starts, steps)


@device
def _roll(
    plan: tl.constexpr,
    tile: Tile,
    series: Series,
    lanes: Sequences,
    out: View,
    starts: tl.tensor,
    steps: tl.tensor,
) -> None:
    window: tl.constexpr = plan.chain.x
    state = plan.read_history(tile, series, lanes) if plan.carry else ()
    oldest = lanes.start + (lanes.origin - window.steps) * series.history.step
    copy_in(tile, window, series.history, oldest)
    for done in tl.range(0, steps, plan.forecasts.steps, disable_licm=True):
        if done > 0:
            window.copy_from(tile, plan.last_window)
        count = tl.minimum(steps - done, plan.forecasts.steps).to(tl.int32)
        for lead in tl.range(count, disable_licm=True):
            part = moved(tile if window.tiling.narrow else pinned(tile, lead), lead, window.steps)
            forecast, state = plan.forecast(part, done + lead, state)
            forecast = plan.feedback.disturb(series, lanes, forecast, done + lead)
            known = forecast
            if plan.feedback.known.size > 0:
                known = plan.feedback.known_inputs(series, lanes, done + lead)
            plan.feedback.append(tile, window.steps + lead, forecast, known)
        plan.flush(tile, out, starts + done * out.step, count)

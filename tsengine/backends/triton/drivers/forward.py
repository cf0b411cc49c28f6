"""The forward kernel, for any graph."""

import triton.language as tl
from torch import Tensor

from tsengine.backends.base import Batch, State
from tsengine.backends.passes import Passes
from tsengine.backends.triton.drivers.batch import BatchInput, plan_batch, starts_in
from tsengine.backends.triton.drivers.schedule import Buffers, Schedule
from tsengine.backends.triton.drivers.views import View, copy_out, view_of
from tsengine.backends.triton.language import kernel


def forward(batch: Batch, passes: Passes, y: Tensor, final: State) -> None:
    """Fills `y` and `final`."""
    if rows := len(batch.x):
        plan, inputs = plan_batch(batch, passes, batch.initial + final, backward=False)
        programs = plan.programs(batch.x)
        schedule = plan.schedule(programs, batch.weights, batch.model_index, rows, batch.branches)
        tensors = (inputs, plan.parts(batch.initial), view_of(y), plan.parts(final))
        plan.launch(forward_kernel, programs, schedule, batch.weights, *tensors)


@kernel
def forward_kernel(
    plan: tl.constexpr,
    schedule: Schedule,
    buffers: Buffers,
    inputs: BatchInput,
    initial: tl.tuple,
    y: View,
    final: tl.tuple,
) -> None:
    items = schedule.groups * schedule.parts
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), disable_licm=True):
        first, end, stride = plan.tile_range(schedule, item)
        for start in tl.range(first, end, stride, disable_licm=True):
            tile, lanes = plan.load_tile(schedule, buffers, item, start, end, buffers.scratch)
            state = plan.load_state(lanes, initial)
            for chunk in tl.range(plan.chunk_count(inputs), disable_licm=True):
                done = chunk * plan.graph.x.steps
                part = plan.read(tile, lanes, inputs, done)
                after, state = plan.graph.forward(part, state)
                if not plan.graph.y.stored:
                    plan.y.write(part, 0, plan.graph.y.read(after, 0))
                if plan.y.chunked:
                    copy_out(part, plan.y, y, starts_in(y, lanes, done), plan.along_lanes)
                elif not plan.graph.x.chunked or done + part.position.steps == inputs.length:
                    copy_out(part, plan.y, y, starts_in(y, lanes, 0), plan.along_lanes)
            plan.store_state(tile, lanes, final, state)

"""The forward kernel, for any graph."""

import triton.language as tl
from torch import Tensor

from tsengine.backends.base import Batch, State
from tsengine.backends.passes import Passes
from tsengine.backends.triton.drivers.batch import BatchInput, branches_of, plan_batch, starts_in
from tsengine.backends.triton.drivers.schedule import Buffers, Schedule
from tsengine.backends.triton.drivers.views import View, copy_out, view_of
from tsengine.backends.triton.language import kernel
from tsengine.backends.triton.tile.tiling import Target


def forward(passes: Passes, target: Target, batch: Batch, y: Tensor, final: State) -> None:
    """Fills `y` and `final`."""
    if rows := len(batch.x):
        plan, inputs = plan_batch(batch, passes, target, batch.initial + final, backward=False)
        schedule = plan.schedule(len(batch.weights), batch.model_index, rows, branches_of(batch))
        tensors = (inputs, plan.parts(batch.initial), view_of(y), plan.parts(final))
        plan.launch(forward_kernel, schedule, plan.buffers(batch.weights), *tensors)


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
    items = plan.items(schedule)
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), disable_licm=True):
        model, first, end, stride = plan.locate(schedule, item)
        empty = plan.empty_tile(buffers, model, 0)
        for start in tl.range(first, end, stride, disable_licm=True):
            tile, lanes = plan.load_tile(empty, schedule, buffers, start, end)
            state = plan.load_state(lanes, initial)
            for chunk in tl.range(plan.chunk_count(inputs), disable_licm=True):
                done = chunk * plan.graph.x.steps
                part, state = plan.graph.forward(plan.read(tile, lanes, inputs, done), state)
                if plan.graph.y.chunked:
                    copy_out(part, plan.graph.y, y, starts_in(y, lanes, done), plan.along_lanes)
                elif not plan.graph.x.chunked or done + part.position.steps == inputs.length:
                    copy_out(part, plan.graph.y, y, starts_in(y, lanes, 0), plan.along_lanes)
            plan.store_state(tile, lanes, final, state)

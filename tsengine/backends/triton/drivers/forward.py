"""The forward kernel, for any chain."""

import triton.language as tl
from torch import Tensor

from tsengine.backends.base import Batch, State
from tsengine.backends.triton.drivers.batch import BatchInput, plan_batch, starts_in
from tsengine.backends.triton.drivers.schedule import Buffers, Lanes, Schedule
from tsengine.backends.triton.drivers.views import View, copy_out, view_of
from tsengine.backends.triton.language import device, kernel
from tsengine.backends.triton.tile import Tile


def forward(batch: Batch, y: Tensor, final: State) -> None:
    """Fills `y` and `final`."""
    if rows := len(batch.x):
        plan, inputs = plan_batch(batch, backward=False)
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
                state = _run(plan, tile, lanes, inputs, chunk * plan.chain.x.steps, state, y)
            plan.store_state(tile, lanes, final, state)


@device
def _run(
    plan: tl.constexpr,
    tile: Tile,
    lanes: Lanes,
    inputs: BatchInput,
    start: tl.tensor,
    state: tl.tuple,
    y: View,
) -> tl.tuple:
    tile = plan.read(tile, lanes, inputs, start)
    in_registers, state = plan.chain.forward(tile, state)
    if not plan.chain.y.stored:
        plan.y.write(tile, 0, in_registers)
    if plan.y.chunked:
        copy_out(tile, plan.y, y, starts_in(y, lanes, start), plan.along_lanes)
    elif not plan.chain.x.chunked or start + tile.steps == inputs.length:
        copy_out(tile, plan.y, y, starts_in(y, lanes, 0), plan.along_lanes)
    return state

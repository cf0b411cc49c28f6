import triton.language as tl
from torch import Tensor

from tsengine.backends.base import State
from tsengine.backends.triton.drivers.batch import Batch, Signals, starts_in
from tsengine.backends.triton.drivers.schedule import Lanes, Memory, Work
from tsengine.backends.triton.drivers.views import View, copy_out, view_of
from tsengine.backends.triton.language import device, kernel
from tsengine.backends.triton.launch import launch
from tsengine.backends.triton.tile.tiling import Tile


def forward(batch: Batch, initial: State, y: Tensor, final: State) -> None:
    """Fills `y` and `final`."""
    if not len(batch.x):
        return
    plan = batch.plan(backward=False)
    programs = plan.programs(batch.x)
    work = plan.share_out(programs, batch.weights, batch.model_index, len(batch.x), batch.branches)
    programs = min(programs, work.groups * work.parts)
    memory = plan.memory(programs, batch.weights)
    tensors = (batch.signals(), plan.parts(initial), view_of(y), plan.parts(final))
    launch(
        forward_kernel, programs, plan.chain.tiling.warps, y.device, plan, work, memory, *tensors
    )


@kernel
def forward_kernel(
    plan: tl.constexpr,
    work: Work,
    memory: Memory,
    signals: Signals,
    initial: tl.tuple,
    y: View,
    final: tl.tuple,
) -> None:
    items = work.groups * work.parts
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), disable_licm=True):
        first, end, hop = plan.places(work, item)
        for place in tl.range(first, end, hop, disable_licm=True):
            tile, lanes = plan.take(work, memory, item, place, end, memory.scratch)
            state = plan.load_state(lanes, initial)
            for stretch in tl.range(plan.stretches(signals), disable_licm=True):
                state = _run(plan, tile, lanes, signals, stretch * plan.chain.x.steps, state, y)
            plan.store_state(tile, lanes, final, state)


@device
def _run(
    plan: tl.constexpr,
    tile: Tile,
    lanes: Lanes,
    signals: Signals,
    start: tl.tensor,
    state: tl.tuple,
    y: View,
) -> tl.tuple:
    tile = plan.read(tile, lanes, signals, start)
    passed, state = plan.chain.forward(tile, state)
    if not plan.chain.y.stored:
        plan.y.write(tile, 0, passed)
    if plan.y.stretches:
        copy_out(tile, plan.y, y, starts_in(y, lanes, start), plan.along_lanes)
    elif not plan.chain.x.stretches or start + tile.steps == signals.length:
        copy_out(tile, plan.y, y, starts_in(y, lanes, 0), plan.along_lanes)
    return state

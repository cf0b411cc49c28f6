"""A tile runs forward again and then backward, so autograd keeps nothing but the inputs."""

import triton.language as tl
from torch import Tensor

from tsengine.backends.base import State
from tsengine.backends.triton.drivers.batch import Batch, Signals, starts_in
from tsengine.backends.triton.drivers.schedule import Lanes, Memory, Work
from tsengine.backends.triton.drivers.views import View, copy_in, copy_out, view_of
from tsengine.backends.triton.language import device, kernel
from tsengine.backends.triton.launch import launch
from tsengine.backends.triton.tile.tiling import Tile


def backward(
    batch: Batch, initial: State, dy: Tensor | None, dfinal: State, dx: Tensor, dinitial: State
) -> Tensor:
    """Fills `dx` and `dinitial`, and returns the gradient of the weights."""
    x, weights = batch.x, batch.weights
    if not len(x):
        return weights.new_zeros(weights.shape)
    plan, parameters = batch.plan(backward=True), weights.shape[1]
    stretches = -(-x.shape[1] // plan.chain.x.steps) if plan.chain.x.stretches else 1
    checkpoints = (stretches - 1) * batch.chain.state_size
    programs = plan.programs(x, checkpoints, parameters)
    work = plan.share_out(
        programs, weights, batch.model_index, len(x), batch.branches, grouped=True
    )
    programs = min(programs, work.groups * work.parts)
    memory = plan.memory(programs, weights, checkpoints)

    # Each part adds to its own row, so the order of every sum is fixed.
    by_part = weights.new_zeros(work.groups, work.parts, parameters)
    given = (batch.signals(), plan.parts(initial), view_of(dy), plan.parts(dfinal))
    results = (view_of(dx), plan.parts(dinitial), by_part)
    warps = plan.chain.tiling.warps
    launch(backward_kernel, programs, warps, x.device, plan, work, memory, *given, *results)
    return by_part.sum(1)


@kernel
def backward_kernel(
    plan: tl.constexpr,
    work: Work,
    memory: Memory,
    signals: Signals,
    initial: tl.tuple,
    dy: View,
    dfinal: tl.tuple,
    dx: View,
    dinitial: tl.tuple,
    dweights: tl.tensor,
) -> None:
    items = work.groups * work.parts
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), disable_licm=True):
        first, end, hop = plan.places(work, item)
        for place in tl.range(first, end, hop, disable_licm=True):
            tile, lanes = plan.take(
                work, memory, item, place, end, dweights + item * memory.parameters
            )
            _save(plan, tile, 0, plan.load_state(lanes, initial))
            dstate = _there_and_back(
                plan, tile, lanes, signals, dy, plan.load_state(lanes, dfinal), dx
            )
            plan.store_state(tile, lanes, dinitial, dstate)


@device
def _there_and_back(
    plan: tl.constexpr,
    tile: Tile,
    lanes: Lanes,
    signals: Signals,
    dy: View,
    dstate: tl.tuple,
    dx: View,
) -> tl.tuple:
    """The way there leaves the state before each stretch. One loop makes both ways, so that the
    forward pass is compiled once."""
    last = plan.stretches(signals) - 1
    for turn in tl.range(2 * last + 1, disable_licm=True):
        stretch = tl.minimum(turn, 2 * last - turn)
        start = stretch * plan.chain.x.steps
        part = plan.read(tile, lanes, signals, start)
        _, state = plan.chain.forward(part, _restore(plan, tile, stretch))
        if turn < last:
            _save(plan, tile, stretch + 1, state)
        else:
            plan.chain.gradients.clear(part)
            plan.chain.x.gradient.clear(part)
            if dy is not None:
                if plan.y.stretches:
                    copy_in(part, plan.y.gradient, dy, starts_in(dy, lanes, start))
                elif turn == last:
                    copy_in(part, plan.y.gradient, dy, starts_in(dy, lanes, 0))
            dstate = plan.chain.backward(part, dstate)
            copy_out(part, plan.chain.x.gradient, dx, starts_in(dx, lanes, start), plan.along_lanes)
    return dstate


@device
def _save(plan: tl.constexpr, tile: Tile, stretch: tl.tensor, state: tl.tuple) -> None:
    for part in tl.static_range(len(state)):
        plan.checkpoints[part].write(tile, stretch, state[part])


@device
def _restore(plan: tl.constexpr, tile: Tile, stretch: tl.tensor) -> tl.tuple:
    state: tl.tuple = ()
    for part in tl.static_range(len(plan.checkpoints)):
        state += (plan.checkpoints[part].load(tile, stretch),)
    return state

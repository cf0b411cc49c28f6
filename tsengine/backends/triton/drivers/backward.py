"""A tile runs forward again and then backward, so autograd keeps nothing but the inputs."""

import triton.language as tl
from torch import Tensor

from tsengine.backends.base import Batch, State
from tsengine.backends.passes import Passes
from tsengine.backends.triton.drivers.batch import BatchInput, plan_batch, starts_in
from tsengine.backends.triton.drivers.schedule import Buffers, Lanes, Schedule
from tsengine.backends.triton.drivers.views import View, copy_in, copy_out, view_of
from tsengine.backends.triton.language import device, kernel
from tsengine.backends.triton.tile import Tile


def backward(
    batch: Batch, passes: Passes, dy: Tensor | None, dfinal: State, dx: Tensor, dinitial: State
) -> Tensor:
    """Fills `dx` and `dinitial`, and returns the gradient of the weights."""
    x, weights, index = batch.x, batch.weights, batch.model_index
    if not len(x):
        return weights.new_zeros(weights.shape)
    plan, inputs = plan_batch(batch, passes, batch.initial + dfinal + dinitial, backward=True)
    chunks = -(-x.shape[1] // plan.graph.x.steps) if plan.graph.x.chunked else 1
    checkpoints = (chunks - 1) * sum(part.width for part in plan.graph.state)
    programs = plan.programs(x, checkpoints, weights.shape[1])
    schedule = plan.schedule(programs, weights, index, len(x), batch.branches, grouped=True)

    # Each part adds to its own row, so the order of every sum is fixed.
    by_part = weights.new_zeros(schedule.groups, schedule.parts, weights.shape[1])
    given = (inputs, plan.parts(batch.initial), view_of(dy), plan.parts(dfinal))
    tensors = (*given, view_of(dx), plan.parts(dinitial), by_part)
    plan.launch(backward_kernel, programs, schedule, weights, *tensors, more_rows=checkpoints)
    return by_part.sum(1)


@kernel
def backward_kernel(
    plan: tl.constexpr,
    schedule: Schedule,
    buffers: Buffers,
    inputs: BatchInput,
    initial: tl.tuple,
    dy: View,
    dfinal: tl.tuple,
    dx: View,
    dinitial: tl.tuple,
    dweights: tl.tensor,
) -> None:
    items = schedule.groups * schedule.parts
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), disable_licm=True):
        first, end, stride = plan.tile_range(schedule, item)
        for start in tl.range(first, end, stride, disable_licm=True):
            row = dweights + item * buffers.parameters
            tile, lanes = plan.load_tile(schedule, buffers, item, start, end, row)
            _save(plan, tile, 0, plan.load_state(lanes, initial))
            dstate = _sweep(plan, tile, lanes, inputs, dy, plan.load_state(lanes, dfinal), dx)
            plan.store_state(tile, lanes, dinitial, dstate)


@device
def _sweep(
    plan: tl.constexpr,
    tile: Tile,
    lanes: Lanes,
    inputs: BatchInput,
    dy: View,
    dstate: tl.tuple,
    dx: View,
) -> tl.tuple:
    """A forward sweep saves the state before each chunk, and a backward sweep restarts from it. One
    loop does both, so that the forward pass is compiled once."""
    last = plan.chunk_count(inputs) - 1
    for iteration in tl.range(2 * last + 1, disable_licm=True):
        chunk = tl.minimum(iteration, 2 * last - iteration)
        start = chunk * plan.graph.x.steps
        part = plan.read(tile, lanes, inputs, start)
        _, state = plan.graph.forward(part, _restore(plan, tile, chunk))
        if iteration < last:
            _save(plan, tile, chunk + 1, state)
        else:
            plan.graph.gradients.clear(part)
            plan.graph.x.gradient.clear(part)
            if dy is not None and plan.y.gradient is not None:
                if plan.y.chunked:
                    copy_in(part, plan.y.gradient, dy, starts_in(dy, lanes, start))
                elif iteration == last:
                    copy_in(part, plan.y.gradient, dy, starts_in(dy, lanes, 0))
            waits: tl.constexpr = plan.graph.x.chunked and not plan.y.chunked  # for the last chunk
            dstate = plan.graph.backward(part, dstate, last - chunk if waits else 0)
            copy_out(part, plan.graph.x.gradient, dx, starts_in(dx, lanes, start), plan.along_lanes)
    return dstate


@device
def _save(plan: tl.constexpr, tile: Tile, chunk: tl.tensor, state: tl.tuple) -> None:
    for part in tl.static_range(len(state)):
        plan.checkpoints[part].write(tile, chunk, state[part])


@device
def _restore(plan: tl.constexpr, tile: Tile, chunk: tl.tensor) -> tl.tuple:
    state: tl.tuple = ()
    for part in tl.static_range(len(plan.checkpoints)):
        state += (plan.checkpoints[part].load(tile, chunk),)
    return state

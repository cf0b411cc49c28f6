"""A tile runs forward again and then backward, so autograd keeps nothing but the inputs."""

import triton.language as tl
from torch import Tensor

from tsengine.backends.base import Batch, Pair, State
from tsengine.backends.passes import Passes
from tsengine.backends.triton.drivers.batch import BatchInput, branches_of, plan_batch, starts_in
from tsengine.backends.triton.drivers.schedule import Buffers, Lanes, Schedule
from tsengine.backends.triton.drivers.views import View, copy_in, copy_out, view_of
from tsengine.backends.triton.language import device, kernel
from tsengine.backends.triton.tile import Tile
from tsengine.backends.triton.tile.tiling import Target


def backward(
    passes: Passes,
    target: Target,
    batch: Batch,
    dy: Tensor | None,
    dfinal: State,
    dinitial: State,
    dx: Tensor | None = None,
) -> Pair:
    """Fills `dinitial`, and `dx` if it is given. Returns the gradients of `x` and the weights."""
    x, weights = batch.x, batch.weights
    dx = x.new_empty(x.shape if batch.x_requires_grad else 0) if dx is None else dx
    if not len(x):
        return dx, weights.new_zeros(weights.shape)
    state_parts = batch.initial + dfinal + dinitial
    plan, inputs = plan_batch(batch, passes, target, state_parts, backward=True)
    chunks = -(-x.shape[1] // plan.graph.x.steps) if plan.graph.x.chunked else 1
    buffers = plan.buffers(weights, (chunks - 1) * sum(part.width for part in plan.graph.state))
    schedule = plan.schedule(len(weights), batch.model_index, len(x), branches_of(batch))
    given = (inputs, plan.parts(batch.initial), view_of(dy), plan.parts(dfinal))
    wanted = (view_of(dx if batch.x_requires_grad else None), plan.parts(dinitial))
    # Each part adds to its own row, so the order of every sum is fixed.
    by_part = plan.launch(backward_kernel, schedule, buffers, *given, *wanted).dweights
    return dx, by_part.unflatten(0, (len(weights), -1)).sum(1)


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
) -> None:
    items = plan.items(schedule)
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), disable_licm=True):
        model, first, end, stride = plan.locate(schedule, item)
        empty = plan.empty_tile(buffers, model, item)
        for start in tl.range(first, end, stride, disable_licm=True):
            tile, lanes = plan.load_tile(empty, schedule, buffers, start, end)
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
    graph: tl.constexpr = plan.graph
    last = plan.chunk_count(inputs) - 1
    for iteration in tl.range(2 * last + 1, disable_licm=True):
        chunk = tl.minimum(iteration, 2 * last - iteration)
        start = chunk * graph.x.steps
        part, state = graph.forward(
            plan.read(tile, lanes, inputs, start), _restore(plan, tile, chunk)
        )
        if iteration < last:
            _save(plan, tile, chunk + 1, state)
        else:
            part = graph.clear_gradients(part)
            if dx is not None:
                part = graph.x.gradient.clear(part)
            if dy is not None and graph.y.gradient is not None:
                if graph.y.chunked:
                    part = copy_in(part, graph.y.gradient, dy, starts_in(dy, lanes, start))
                elif iteration == last:
                    part = copy_in(part, graph.y.gradient, dy, starts_in(dy, lanes, 0))
            waits: tl.constexpr = graph.x.chunked and not graph.y.chunked  # for the last chunk
            part, dstate = graph.backward(part, dstate, last - chunk if waits else 0)
            graph.lane_sums.add_to_gradient(graph.lane_sums.drop_idle_lanes(part))
            if dx is not None:
                copy_out(part, graph.x.gradient, dx, starts_in(dx, lanes, start), plan.along_lanes)
    return dstate


@device
def _save(plan: tl.constexpr, tile: Tile, chunk: tl.tensor, state: tl.tuple) -> None:
    for part in tl.static_range(len(state)):
        plan.checkpoints[part].write(tile, chunk, state[part])


@device
def _restore(plan: tl.constexpr, tile: Tile, chunk: tl.tensor) -> tl.tuple:
    state: tl.tuple = ()
    for part in tl.static_range(len(plan.checkpoints)):
        state += (plan.checkpoints[part].read(tile, chunk),)
    return state

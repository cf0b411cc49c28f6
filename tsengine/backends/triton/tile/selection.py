"""Chooses the tiling for a graph and a call."""

from dataclasses import replace

import triton.language as tl

from tsengine.backends.triton.hardware import WARP
from tsengine.backends.triton.language import element_type, padded
from tsengine.backends.triton.limits import width_in_registers
from tsengine.backends.triton.tile.tiling import (
    DOT,
    FEW,
    LONE,
    LONG_SUM,
    MANY,
    UNROLLED_STEPS,
    Target,
    Tiling,
    held_weights,
    matrices_of,
)
from tsengine.layers import Graph

_NARROW_WEIGHTS = 128  # half of a thread's registers may hold weights,
_NARROW_ROWS = 32  # and a step of a layer's output may take a quarter of the rest
_NARROW_VALUES = 272  # that an unrolled pass names; not all are live at once in its 255 registers
_NARROW_WORK = 2048  # the multiply-adds of an unrolled pass, which stays in the instruction cache
_LONE_WEIGHTS = 96  # for each thread
_WIDE_VALUES = 128  # in the steps of one stage, of which a thread has half
_WIDE_PRODUCTS = 24  # in an unrolled pass, each with code of its own
_INLINED_GRADIENTS = 4  # layers: Triton 3.6 takes cubic time for one function's loads and stores
_SPLIT_BYTES = 6  # three bfloat16 parts
_STAGING_BYTES = 24 << 10  # of shared memory, in which Triton changes the layout of values
_WIDE_STAGING_BYTES = 36 << 10  # if a step has more than 64 of them
_MAX_WARPS = 8  # beyond this a thread would have fewer than 255 registers


def tiling_for(graph: Graph, target: Target, backward: bool) -> Tiling:
    element, words = element_type(target.dtype), target.dtype.itemsize // 4
    rows = words * padded(max(graph.output.width, *map(width_in_registers, graph.stages)))
    gated = any(getattr(stage.layer, "gates", 1) > 1 for stage in graph.stages)
    # With a shared model, a wide tile takes many rows in fewer registers, and so has more warps.
    is_narrow = rows <= _NARROW_ROWS // (1 if target.mixed else 2)
    if not target.plain and is_narrow and _fits_a_thread(graph, words, backward):
        return _narrow(graph, target, element, words, backward)
    if not target.plain and target.lanes == LONE:
        tiling = _lone(graph, target, element, words, backward)
    elif not target.plain and words == 1 and target.hardware.tensor_cores:
        tiling = _on_tensor_cores(graph, target, rows * (2 if gated and backward else 1), backward)
    else:  # 4 x 4 values for each thread make a good product, but gates and gradients need some too
        tiling = Tiling(element, WARP, _warps(rows // (8 if gated or backward else 16)))
    products = sum(bool(matrices_of(stage)) for stage in graph.stages)
    return replace(tiling, subroutines=backward and products > _INLINED_GRADIENTS)


def _narrow(graph: Graph, target: Target, element: tl.dtype, words: int, backward: bool) -> Tiling:
    warps = 4 if target.lanes == MANY and not backward else 1  # lanes are summed within a warp
    tiling = Tiling(element, WARP * warps, warps, narrow=True, mixed=target.mixed, preloads=True)
    tiling = replace(tiling, unrolled=_unrolls_in_a_thread(graph, words, backward))
    if backward or target.lanes == FEW:
        return tiling
    own = words * _weights(graph) // (1 if target.mixed else 4)  # a warp shares the others
    return replace(tiling, registers=64 if own <= 16 else 128 if own <= 64 else 168)


def _lone(graph: Graph, target: Target, element: tl.dtype, words: int, backward: bool) -> Tiling:
    """A thread should have 32 weights of the largest layer."""
    weights = [held_weights(stage) for stage in graph.stages]
    warps = _warps(words * max(weights) // (WARP * 32))
    capacity = _LONE_WEIGHTS * WARP * warps // words
    preloads = not backward and sum(weights) <= capacity
    return Tiling(element, LONE, warps, mixed=target.mixed, capacity=capacity, preloads=preloads)


def _on_tensor_cores(graph: Graph, target: Target, rows: int, backward: bool) -> Tiling:
    """A step of so many `rows` should take 32 registers of a thread."""
    lanes = min(target.lanes, MANY if rows <= 64 else WARP)
    warps = max(4, _warps(rows * lanes // (WARP * 32)))
    is_wide = any(stage.output.width > 64 for stage in graph.stages)
    staging = _WIDE_STAGING_BYTES if is_wide else _STAGING_BYTES
    capacity = (target.hardware.shared_memory - staging) // _SPLIT_BYTES
    tiling = Tiling(tl.float32, lanes, warps, tensor_cores=True, capacity=capacity)
    if backward or (weights := sum(map(held_weights, graph.stages))) > capacity:
        return tiling
    tiling = replace(tiling, preloads=True)
    tiling = replace(tiling, unrolled=_unrolls_across_threads(graph, tiling))
    if weights and (tiling.unrolled or 4 * weights > capacity):  # only two programs would fit
        return tiling
    return replace(tiling, registers=168 if weights else 128)


def _warps(wanted: int) -> int:
    return min(padded(max(wanted, 1)), _MAX_WARPS)


def _weights(graph: Graph) -> int:
    blocks = {block for stage in graph.stages for block in stage.parameters.values()}
    return sum(block.size for block in blocks)


def _fits_a_thread(graph: Graph, words: int, backward: bool) -> bool:
    """In a backward pass each lane sums its own gradients, over all the steps."""
    if not backward:
        return words * _weights(graph) <= _NARROW_WEIGHTS
    steps = max(stage.output.steps for stage in graph.stages)
    return words * graph.parameter_count <= _NARROW_WEIGHTS and steps <= LONG_SUM.value


def _unrolls_in_a_thread(graph: Graph, words: int, backward: bool) -> bool:
    stages = [stage for stage in graph.stages if not stage.is_view]
    if backward:
        saved = sum(stage.input.steps * stage.layer.state_size for stage in stages if stage.sources)
        values = 2 * _weights(graph) + saved + graph.input.size + max(s.output.size for s in stages)
    else:
        values = _weights(graph) + graph.input.size + 2 * max(s.output.size for s in stages)
    work = sum(stage.multiply_adds + DOT * stage.output.steps for stage in stages)
    return _is_short(graph) and words * values <= _NARROW_VALUES and work <= _NARROW_WORK


def _unrolls_across_threads(graph: Graph, tiling: Tiling) -> bool:
    products = [stage for stage in graph.stages if matrices_of(stage)]
    count = sum(len(matrices_of(stage)) * stage.input.steps for stage in products)
    values = max(stage.output.steps * padded(stage.output.width) for stage in graph.stages)
    fits = count <= _WIDE_PRODUCTS and values <= _WIDE_VALUES and _is_short(graph)
    return fits and all(map(tiling.takes_registers, products))


def _is_short(graph: Graph) -> bool:
    steps = [stage.output.steps for stage in graph.stages]
    return max(steps) <= UNROLLED_STEPS and sum(steps) <= 4 * UNROLLED_STEPS

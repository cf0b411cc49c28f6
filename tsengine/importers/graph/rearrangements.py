"""Names a rearrangement of values by the most specific layer that makes it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tsengine.importers.graph.nodes import Ids
from tsengine.layers import (
    Concatenate,
    Flatten,
    Last,
    Layer,
    Pad,
    Reshape,
    Slice,
    Transpose,
)
from tsengine.layers.base import Axis, Shape, Shapes
from tsengine.layers.gather import ZEROS, Index, identity_index
from tsengine.layers.limits import MAX_WINDOW
from tsengine.layers.reshaping import Rearrangement


def named_layer(index: Index, inputs: Shapes, flat: bool) -> Layer | None:
    """The layer other than `Gather` that gives `index`, with a time axis unless it is `flat`."""
    wholes = [identity_index(x, number) for number, x in enumerate(inputs)]
    if len(inputs) == 1 and (layer := _reshaping(index, wholes[0], inputs[0], flat)):
        return layer
    for candidate in _candidates(index, inputs):
        fits = candidate.is_flat(*inputs) == flat
        if fits and np.array_equal(candidate.rearrange(*wholes), index):
            return candidate
    return None


def slice_of(picked: Ids, size: int, axis: Axis) -> Slice | None:
    """The slice that picks these of `size` steps or columns."""
    start, step = int(picked[0]), int(picked[1] - picked[0]) if len(picked) > 1 else 1
    stop = int(picked[-1]) + (1 if step > 0 else -1)
    if step == 0 or not np.array_equal(picked, range(start, stop, step)):
        return None
    from_the_end = start == (0 if step > 0 else size - 1)
    return Slice(
        None if from_the_end else start,
        stop if 0 <= stop < size else None,
        None if step == 1 else step,
        axis,
    )


def _reshaping(index: Index, whole: Index, x: Shape, flat: bool) -> Layer | None:
    values = index.reshape(2, -1)
    if not flat:
        same = np.array_equal(values, whole.reshape(2, -1))
        return Reshape(*index.shape[1:]) if same else None
    orders = {Last(): whole[:, -1], Flatten(): whole, Flatten(True): whole.swapaxes(1, 2)}
    fitting = (layer for layer, y in orders.items() if np.array_equal(values, y.reshape(2, -1)))
    return None if x.flat else next(fitting, None)


def _candidates(index: Index, inputs: Shapes) -> Iterator[Rearrangement]:
    _, steps, width = index.shape
    x = inputs[0]
    if len(inputs) > 1:
        if all(one.steps == steps for one in inputs):
            yield Concatenate("width")
        if all(one.width == width for one in inputs):
            yield Concatenate("time")
        return
    yield Transpose()
    rows, columns = index[1, :, 0] // x.width, index[1, 0] % x.width
    yield from filter(None, [slice_of(rows, x.steps, "time"), slice_of(columns, x.width, "width")])
    if not x.steps < steps <= MAX_WINDOW or width != x.width:
        return
    if (ascents := np.flatnonzero((rows[:-1] == 0) & (rows[1:] == 1))).size:
        before = int(ascents[0])
        if (after := steps - x.steps - before) >= 0:
            has_zeros = (index[0] == ZEROS).any()
            modes: Any = ("zeros",) if has_zeros else ("edge", "reflect", "circular")
            yield from (Pad(before, after, mode) for mode in modes)

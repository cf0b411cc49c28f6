"""A `Gather` as the slices, transposes and concatenations that its author would have written.

XLA fuses those into their neighbours, and is far slower with a table of indices.
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from tsengine.layers import Gather
from tsengine.layers.gather import ZEROS, Index


def reshaped(x: jax.Array, sizes: tuple[int, ...], time: int) -> jax.Array:
    """With `sizes` in place of its steps and width, which are axes `time` and `time + 1`."""
    return x.reshape(*x.shape[:time], *sizes, *x.shape[time + 2 :])


def gather(index: Index, inputs: list[jax.Array], time: int) -> jax.Array:
    sources, positions = index
    for axis in (0, 1):
        if len(cuts := np.flatnonzero(np.diff(sources, axis=axis).any(1 - axis)) + 1):
            ends = pairwise([0, *cuts, sources.shape[axis]])
            parts = [gather(index.take(range(*end), 1 + axis), inputs, time) for end in ends]
            return jnp.concatenate(parts, time + axis)
    if sources[0, 0] == ZEROS:
        like = inputs[0]
        return jnp.zeros((*like.shape[:time], *sources.shape, *like.shape[time + 2 :]), like.dtype)
    return _select(inputs[sources[0, 0]], positions, time)


def _select(x: jax.Array, positions: np.ndarray, time: int) -> jax.Array:
    steps, width = x.shape[time : time + 2]
    step, column = np.divmod(positions, width)
    views = [(x, step, column), (x.swapaxes(time, time + 1), column, step)]
    for view, rows, columns in views:
        if (rows == rows[:, :1]).all() and (columns == columns[:1]).all():
            return _take(_take(view, rows[:, 0], time), columns[0], time + 1)
    if (np.diff((transposed := column * steps + step).ravel()) == 1).all():
        x, positions = views[1][0], transposed
    flat = _take(reshaped(x, (1, -1), time), positions.ravel(), time + 1)
    return reshaped(flat, positions.shape, time)


def _take(x: jax.Array, places: np.ndarray, axis: int) -> jax.Array:
    parts = []
    for _, start, stride, length in Gather.of(np.stack([0 * places, places])[:, None]).runs:
        first, last = sorted((start, start + stride * (length - 1)))
        part = jax.lax.slice_in_dim(x, first, last + 1, abs(stride) or 1, axis)
        part = jnp.flip(part, axis) if stride < 0 else part
        parts.append(jnp.broadcast_to(part, (*x.shape[:axis], length, *x.shape[axis + 1 :])))
    return jnp.concatenate(parts, axis)

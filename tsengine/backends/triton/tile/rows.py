"""Picks and moves the rows of values [rows, lanes].

In a narrow tile a thread has all the rows of its lane, so the compiler folds each of these into
a choice of register, and drops the rows that only pad.
"""

import triton.language as tl

from tsengine.backends.triton.language import device


@device
def row(values: tl.tensor, index: tl.constexpr) -> tl.tensor:
    """[1, lanes]."""
    if values.shape[0] > 1:
        values = _only(values, tl.arange(0, values.shape[0])[:, None] == index)[None, :]
    return values


@device
def with_row(values: tl.tensor, index: tl.constexpr, new: tl.tensor) -> tl.tensor:
    return tl.where(tl.arange(0, values.shape[0])[:, None] == index, new, values)


@device
def first_rows(values: tl.tensor, count: tl.constexpr, rows: tl.constexpr) -> tl.tensor:
    """[rows, lanes], with zeros after the first `count`."""
    height: tl.constexpr = values.shape[0]
    lanes: tl.constexpr = values.shape[1]
    if rows < height:
        blocks = tl.reshape(values, height // rows, rows, lanes)
        values = _only(blocks, tl.arange(0, height // rows)[:, None, None] == 0)
    elif rows > height and height > 1:
        copies = tl.broadcast_to(values[None, :, :], rows // height, height, lanes)
        values = tl.reshape(copies, rows, lanes)
    if count < rows:
        values = tl.where(tl.arange(0, rows)[:, None] < count, values, 0.0)
    return values


@device
def _only(values: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    """The one `chosen` along the first axis. As integers, adding the others' zeros is no work."""
    bits: tl.constexpr = tl.int32 if values.dtype == tl.float32 else tl.int64
    total = tl.sum(tl.where(chosen, values.to(bits, bitcast=True), 0), 0)
    return total.to(values.dtype, bitcast=True)

"""Which example each lane takes. `reference/shuffle.py` defines the shuffle."""

import triton.language as tl

from tsengine.backends.triton.language import device
from tsengine.backends.triton.rollout.noise import split

_ROUNDS = tl.constexpr(3)


@device
def epoch_key(seed: tl.tensor, epoch: tl.tensor) -> tl.tensor:
    return split(split(seed, 1), epoch)


@device
def shuffled(key: tl.tensor, count: tl.tensor, indices: tl.tensor) -> tl.tensor:
    rows = tl.ceil(tl.sqrt(count.to(tl.float64))).to(tl.int64)
    columns = (count + rows - 1) // rows
    outside = indices >= 0
    while tl.max(outside.to(tl.int32), 0) > 0:
        row = indices // columns
        column = indices - row * columns
        for iteration in tl.static_range(_ROUNDS):
            pair = split(key, iteration)
            row = _add_hash(row, column, pair, rows)
            column = _add_hash(column, row, pair >> 32, columns)
        indices = tl.where(outside, row * columns + column, indices)
        outside = indices >= count
    return indices


@device
def _add_hash(half: tl.tensor, other: tl.tensor, key: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Adds a 32-bit hash of the other half, modulo `size`."""
    mixed = (other.to(tl.uint32) + key.to(tl.uint32)) * 0x9E3779B1
    mixed = (mixed ^ (mixed >> 15)) * 0x85EBCA6B
    half += ((mixed.to(tl.uint64) * size.to(tl.uint64)) >> 32).to(tl.int64)
    return tl.where(half < size, half, half - size)


@device
def count_in(counts_before: tl.tensor, spans: tl.tensor) -> tl.tensor:
    """The examples in a model's spans. `spans` points to the first, and to one past the last."""
    return tl.load(counts_before + tl.load(spans + 1)) - tl.load(counts_before + tl.load(spans))


@device
def rows_at(
    first_rows: tl.tensor, counts_before: tl.tensor, spans: tl.tensor, indices: tl.tensor
) -> tl.tensor:
    """The rows of the examples at `indices` in those spans, by binary search."""
    first = tl.load(spans)
    numbers, left = tl.load(counts_before + first) + indices, tl.load(spans + 1) - first
    span = tl.full(indices.shape, 0, tl.int64) + first
    while left > 1:
        middle = span + left // 2
        span = tl.where(tl.load(counts_before + middle) <= numbers, middle, span)
        left -= left // 2
    return tl.load(first_rows + span) + numbers - tl.load(counts_before + span)

"""The definition of a shuffle: a keyed permutation that gives any place without the others."""

import torch
from torch import Tensor

from tsengine.backends.reference.noise import split

_LOW = 2**32 - 1
_ROUNDS = 3  # each changes both halves; after two, neighbours would still tend to stay together


def epoch_key(seed: Tensor, epoch: Tensor | int) -> Tensor:
    return split(split(seed, 1), epoch)


def shuffled(key: Tensor, count: Tensor, place: Tensor) -> Tensor:
    """The example that comes at `place`, of `count`. The three broadcast.

    A Feistel network permutes a rectangle that just holds them, and a place that lands past the
    last example goes through it again.
    """
    rows = count.double().sqrt().ceil().long()
    columns = (count + rows - 1) // rows
    keys = [split(key, turn) for turn in range(_ROUNDS)]
    outside = torch.ones_like(place, dtype=torch.bool)
    while outside.any():
        row, column = place // columns, place % columns
        for pair in keys:
            row = (row + _scatter(column, pair, rows)) % rows
            column = (column + _scatter(row, pair >> 32, columns)) % columns
        place = torch.where(outside, row * columns + column, place)
        outside = place >= count
    return place


def _scatter(value: Tensor, key: Tensor, size: Tensor) -> Tensor:
    """A 32-bit hash, scaled to [0, size)."""
    mixed = ((value + key) * 0x9E3779B1) & _LOW
    mixed = ((mixed ^ (mixed >> 15)) * 0x85EBCA6B) & _LOW
    return (mixed * size) >> 32

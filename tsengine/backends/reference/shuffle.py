"""The definition of a shuffle: a keyed permutation that is computed position by position."""

import torch
from torch import Tensor

from tsengine.backends.reference.noise import split

_LOW = 2**32 - 1
_ROUNDS = 3  # each changes both halves; after two, neighbours would still tend to stay together


def epoch_key(seed: Tensor, epoch: Tensor | int) -> Tensor:
    return split(split(seed, 1), epoch)


def shuffled(key: Tensor, count: Tensor, position: Tensor) -> Tensor:
    """The example that comes at `position`, of `count`. The three broadcast.

    A Feistel network permutes the smallest square-like grid that holds them, with cycle walking
    for a position that lands past the last example.
    """
    rows = count.double().sqrt().ceil().long()
    columns = (count + rows - 1) // rows
    keys = [split(key, number) for number in range(_ROUNDS)]
    outside = torch.ones_like(position, dtype=torch.bool)
    while outside.any():
        row, column = position // columns, position % columns
        for pair in keys:
            row = (row + _hash_below(column, pair, rows)) % rows
            column = (column + _hash_below(row, pair >> 32, columns)) % columns
        position = torch.where(outside, row * columns + column, position)
        outside = position >= count
    return position


def _hash_below(value: Tensor, key: Tensor, size: Tensor) -> Tensor:
    """A 32-bit hash, scaled to [0, size)."""
    mixed = ((value + key) * 0x9E3779B1) & _LOW
    mixed = ((mixed ^ (mixed >> 15)) * 0x85EBCA6B) & _LOW
    return (mixed * size) >> 32

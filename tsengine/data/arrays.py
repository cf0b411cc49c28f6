"""Type aliases for NumPy arrays, and index arithmetic on them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bools: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Indices: TypeAlias = NDArray[np.signedinteger[Any]]


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """`np.arange(start, start + length)` of each, end to end."""
    numbers = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def compact_range(values: Ints) -> tuple[Ints, Ints]:
    """A short array that holds all the values, and the index of each in it, without a sort."""
    if len(values) and np.ptp(values) < len(values):
        first = values.min()
        return np.arange(first, values.max() + 1), values - first
    return values, np.arange(len(values))

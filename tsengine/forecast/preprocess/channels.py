"""Arithmetic on arrays [R, T, K] with few channels.

NumPy runs its inner loop over the K values of one step, unless all operands are contiguous over T
and K too. These functions see to that, which is several times faster and gives the same bits.
"""

import numpy as np
from numpy.typing import ArrayLike

from tsengine.data.arrays import Floats


def each_step(by_channel: ArrayLike, values: Floats) -> Floats:
    """[T, K], from [K]."""
    return np.tile(by_channel, (values.shape[-2], 1))


def clipped(values: Floats, low: ArrayLike, high: ArrayLike) -> Floats:
    result: Floats = np.maximum(values, each_step(low, values))
    return np.minimum(result, each_step(high, values), out=result)


def extremes(values: Floats) -> tuple[Floats, Floats]:
    """The minimum and the maximum over the steps, [R, 1, K] each."""
    low = high = values
    while (steps := low.shape[1]) > 1:
        first, second = np.s_[:, : (steps + 1) // 2], np.s_[:, steps // 2 :]
        low, high = np.minimum(low[first], low[second]), np.maximum(high[first], high[second])
    return low, high

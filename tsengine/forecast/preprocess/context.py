"""Context windows: the values before each forecast origin, as the rows of a matrix.

Every statistic of a series comes from its row. So a backtest cannot see past a cutoff, and a
forecast does not depend on the rows beside it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tsengine.data.arrays import Bools, Floats, Ints

_INTERMITTENT_SHARE = 0.25  # of zeros: Syntetos and Boylan's demand interval of 1.33 steps


@dataclass(frozen=True, eq=False)
class Context:
    """R rows of the L values before an origin. A short row repeats its first `lag` values."""

    values: Floats  # [R, L], with gaps filled
    observed: Bools  # [R, L]: neither filled nor padding
    lengths: Ints  # [R], without the padding
    inputs: NDArray[np.float32]  # [R, L + h, F]
    lag: int  # the season if the series are seasonal, or else 1
    #: What known inputs will add, [R, h], if their effects have been subtracted from `values`.
    effects: Floats | float = 0.0

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: Bools | Ints | slice) -> "Context":
        return Context(
            self.values[rows], self.observed[rows], self.lengths[rows], self.inputs[rows], self.lag
        )

    def last(self, steps: int) -> "Context":
        cut = np.s_[:, max(0, self.width - steps) :]
        lengths = np.minimum(self.lengths, steps)
        return Context(self.values[cut], self.observed[cut], lengths, self.inputs[cut], self.lag)

    def padded(self, lengths: Ints) -> "Context":
        """With all but the last `lengths` values of each row replaced by padding."""
        short = np.flatnonzero(lengths < self.width)
        if not len(short):
            return self
        values, observed, own = self.values.copy(), self.observed.copy(), lengths[short, None]
        first = self.width - own
        steps = np.arange(self.width) - first
        sources = np.where(steps < 0, steps % np.where(own < self.lag, 1, self.lag), steps)
        values[short] = values[short[:, None], first + sources]
        observed[short] &= steps >= 0
        lengths = np.minimum(lengths, self.width)
        return replace(self, values=values, observed=observed, lengths=lengths)

    @cached_property
    def unpadded(self) -> Bools:
        """[R, L]: the steps that belong to the series, filled gaps included."""
        return np.arange(self.width) >= (self.width - self.lengths)[:, None]

    @cached_property
    def counts(self) -> Ints:
        return np.asarray(self.observed.sum(axis=1))

    @cached_property
    def zero_shares(self) -> Floats:
        zeros = ((self.values == 0) & self.observed).sum(axis=1)
        return np.asarray(zeros / self.counts.clip(min=1))

    @property
    def intermittent(self) -> Bools:
        return self.zero_shares >= _INTERMITTENT_SHARE

    @cached_property
    def minimum(self) -> Floats:
        return np.asarray(self.values.min(axis=1))

    @cached_property
    def maximum(self) -> Floats:
        return np.asarray(self.values.max(axis=1))

    def mean_abs_change(self, values: Floats, lag: int) -> Floats:
        """Each row's mean absolute change in `values` over `lag` steps, between observed ones.

        Where that is zero or has too few pairs, it is over one step, and then over filled gaps too.
        """
        change = _mean_change(values, self.observed, lag)
        for counted in (self.observed, self.unpadded) if not change.all() else ():
            zero = change == 0
            change[zero] = _mean_change(values[zero], counted[zero], 1, min_pairs=1)
        return change


def _mean_change(values: Floats, counted: Bools, lag: int, min_pairs: int = 3) -> Floats:
    changes, pairs = values[:, lag:] - values[:, :-lag], counted[:, lag:] & counted[:, :-lag]
    np.abs(changes, out=changes)
    changes *= pairs
    counts = pairs.sum(axis=1)
    return np.where(counts >= min_pairs, changes.sum(axis=1) / counts.clip(min=1), 0)

"""What a forecast may know: the values before its origin, as one row of a matrix.

Every statistic of a series comes from its row. So a backtest cannot see past a cutoff, and a
forecast does not depend on the rows beside it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tsengine.data.arrays import Bools, Floats, Ints

_SPARSE_SHARE = 0.25  # of zeros: a sale less than every 1.33 steps, as Syntetos and Boylan have it


@dataclass(frozen=True, eq=False)
class Context:
    """R rows of the L values before an origin. A short row repeats its first `lag` values."""

    values: Floats  # [R, L], with gaps filled
    observed: Bools  # [R, L]: neither filled nor padding
    lengths: Ints  # [R], without the padding
    inputs: NDArray[np.float32]  # [R, L + h, F]
    lag: int  # the season if the series follow it, or else one
    #: What known inputs will add, [R, h], if their effects have been taken out of `values`.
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
        cut = slice(max(0, self.width - steps), None)
        lengths = np.minimum(self.lengths, steps)
        return Context(
            self.values[:, cut], self.observed[:, cut], lengths, self.inputs[:, cut], self.lag
        )

    def padded(self, lengths: Ints) -> "Context":
        """With all but the newest `lengths` values of each row made padding."""
        short = np.flatnonzero(lengths < self.width)
        if not len(short):
            return self
        values, observed, own = self.values.copy(), self.observed.copy(), lengths[short, None]
        first = self.width - own
        steps = np.arange(self.width) - first
        sources = np.where(steps < 0, steps % np.where(own < self.lag, 1, self.lag), steps)
        values[short] = values[short[:, None], first + sources]
        observed[short] &= steps >= 0
        return replace(
            self, values=values, observed=observed, lengths=np.minimum(lengths, self.width)
        )

    @cached_property
    def inside(self) -> Bools:
        """[R, L]: not padding."""
        return np.arange(self.width) >= (self.width - self.lengths)[:, None]

    @cached_property
    def counts(self) -> Ints:
        return np.asarray(self.observed.sum(axis=1))

    @cached_property
    def zero_shares(self) -> Floats:
        return np.asarray(
            ((self.values == 0) & self.observed).sum(axis=1) / self.counts.clip(min=1)
        )

    @property
    def sparse(self) -> Bools:
        return self.zero_shares >= _SPARSE_SHARE

    @cached_property
    def lowest(self) -> Floats:
        return np.asarray(self.values.min(axis=1))

    @cached_property
    def highest(self) -> Floats:
        return np.asarray(self.values.max(axis=1))

    def typical_change(self, values: Floats, lag: int) -> Floats:
        """Each row's mean absolute change in `values` over `lag` steps, between observed ones.

        Where that says nothing, it is over one step, and then across the gaps too.
        """
        change = _mean_change(values, self.observed, lag)
        for counted in (self.observed, self.inside) if not change.all() else ():
            silent = change == 0
            change[silent] = _mean_change(values[silent], counted[silent], 1, fewest=1)
        return change


def _mean_change(values: Floats, counted: Bools, lag: int, fewest: int = 3) -> Floats:
    changes, pairs = values[:, lag:] - values[:, :-lag], counted[:, lag:] & counted[:, :-lag]
    np.abs(changes, out=changes)
    changes *= pairs
    counts = pairs.sum(axis=1)
    return np.where(counts >= fewest, changes.sum(axis=1) / counts.clip(min=1), 0)

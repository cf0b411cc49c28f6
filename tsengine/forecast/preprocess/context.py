"""Context windows: the values before each forecast origin, as the rows of a matrix.

Every statistic of a series comes from its row. So a backtest cannot see past a cutoff, and a
forecast does not depend on the rows beside it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tsengine.data.arrays import Bools, Floats, Ints

#: A step whose expected value is a smaller share of the baseline says nothing about the baseline.
MIN_EXPOSURE = 0.05
_INTERMITTENT_SHARE = 0.25  # of zeros: Syntetos and Boylan's demand interval of 1.33 steps


_ARRAYS = "lengths", "dates", "values", "observed", "closed", "inputs"  # the last four over time

T = TypeVar("T")


class Effects(NamedTuple):
    """What inputs and the calendar do to the steps ahead: value = baseline * factor + shift."""

    factor: Floats  # [R, h]; zero at a structural zero
    shift: Floats
    deviation: Floats  # the uncertainty of the effects, in the data's units
    cycles: Floats  # [R, h, K]: each cycle's factor, less one
    #: [R, 1]: how much the cycles have smoothed the past. A profile from one or two years fits some
    #: of their noise, so errors ahead are larger than the baseline's changes suggest.
    smoothing: Floats
    unknown: Bools  # [R, h]: an input is far from any value whose effect is known


@dataclass(frozen=True, eq=False)
class Context:
    """R rows of the L values before an origin. A short row repeats its first `lag` values."""

    values: Floats  # [R, L], with gaps filled
    observed: Bools  # [R, L]: neither filled nor padding
    lengths: Ints  # [R], without the padding
    inputs: NDArray[np.float32]  # [R, L + h, F]
    lag: int  # the season if the series are seasonal, or else 1
    closed: Bools | None = None  # [R, L or more]: structural zeros, which are not `observed`
    effects: Effects | None = None  # if they have been taken out of `values`
    dates: Floats | None = None  # [R, h, D]: features of the steps ahead
    past_channels: range = range(0)  # of `inputs`, which keep their last value from the origin on

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: Bools | Ints | slice) -> "Context":
        arrays = {k: v[rows] for k in _ARRAYS if (v := getattr(self, k)) is not None}
        effects = self.effects and Effects._make(part[rows] for part in self.effects)
        return replace(self, **arrays, effects=effects)

    def last(self, steps: int) -> "Context":
        if steps >= self.width:
            return self
        cut = np.s_[:, self.width - steps :]
        arrays = {k: v[cut] for k in _ARRAYS[2:] if (v := getattr(self, k)) is not None}
        return replace(self, **arrays, lengths=np.minimum(self.lengths, steps))

    def restore(self, baseline: Floats) -> Floats:
        """Puts the effects back into forecasts [R, h]."""
        return baseline * self.effects.factor + self.effects.shift if self.effects else baseline

    def remove_effects(self, actuals: Floats) -> Floats:
        """The inverse of `restore`. It is NaN where the effects hide the baseline."""
        if not (effects := self.effects):
            return actuals
        factor = np.where(effects.factor >= MIN_EXPOSURE, effects.factor, np.nan)
        return (actuals - effects.shift) / factor

    def cached(self, function: Callable[..., T], *arguments: object) -> T:
        """`function(self, *arguments)`, which several members need. Do not write to it."""
        if (key := (function, arguments)) not in self._cache:
            self._cache[key] = function(self, *arguments)
        result: T = self._cache[key]
        return result

    @cached_property
    def _cache(self) -> dict[object, Any]:
        return {}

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
        Steps that are `closed` are skipped instead.
        """
        change = _mean_change(values, self.observed, lag)
        if change.all():
            return change
        zero = change == 0
        change[zero] = _mean_change(values[zero], self.observed[zero], 1, min_pairs=1)
        zero = change == 0
        values, counted = values[zero], self.unpadded[zero]
        if self.closed is not None:  # the other steps move to the end
            is_open = ~self.closed[zero, : self.width]
            order = np.argsort(is_open, axis=1, kind="stable")
            values, counted = (np.take_along_axis(x, order, 1) for x in (values, counted & is_open))
        change[zero] = _mean_change(values, counted, 1, min_pairs=1)
        return change


def _mean_change(values: Floats, counted: Bools, lag: int, min_pairs: int = 3) -> Floats:
    changes, pairs = values[:, lag:] - values[:, :-lag], counted[:, lag:] & counted[:, :-lag]
    np.abs(changes, out=changes)
    changes *= pairs
    counts = pairs.sum(axis=1)
    return np.where(counts >= min_pairs, changes.sum(axis=1) / counts.clip(min=1), 0)

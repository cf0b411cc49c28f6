"""Seasonal profiles: how far each phase of a cycle lies from the level around it, in each row."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.preprocess.context import MIN_EXPOSURE
from tsengine.forecast.preprocess.timeline import Alignment

Steps = Annotated[int, Meta(ge=1, le=10**7)]

_PEAK_T_SQUARED = 15.0  # at this squared t statistic, a phase is as likely a peak as noise
_ONE_OFF = 3.0  # times the usual deviation within a phase: more is not counted as noise
_LARGE_PEAK = 1.5
_PEAK_VARIATION = 0.2  # of a peak from one cycle to the next, until the cycles show otherwise


class Profile(NamedTuple):
    factors: Floats  # [R, L + h]
    variances: Floats  # [R, h]: of the factors ahead, beyond the row's usual noise


class Cycle(Struct, frozen=True, forbid_unknown_fields=True):
    """A pattern that repeats. It is the ratio of a `narrow` moving average to a `wide` one."""

    name: str  # if it has one
    alignment: Alignment
    period: Annotated[float, Meta(ge=1, le=10**7)]  # in steps
    wide: Steps
    narrow: Steps = 1
    repeats: Steps = 2  # how often a phase must have been seen

    def __str__(self) -> str:
        return self.name or f"{self.period:g} steps"

    @property
    def length(self) -> float:
        """How many steps it reads: four years, twelve months, or eight of any other period."""
        return self.period * (4 if self.repeats == 1 else 12 if self.name == "month" else 8)

    def profile(self, values: Floats, exposure: Floats, lengths: Ints, phases: Ints) -> Profile:
        """`values` [R, L] are a level times their `exposure`, and both are zero where unknown."""
        level = local_level(values, exposure, lengths, self.wide, extrapolate=True)
        profile = self._around(level, values, exposure, lengths, phases)
        # A large peak lifts the level around it, so there that is estimated again without it.
        past = profile.factors[:, : values.shape[1]]
        if self.narrow == 1 and (rows := past.max(axis=1) > _LARGE_PEAK).any():
            values, exposure, lengths = values[rows], exposure[rows], lengths[rows]
            level = local_level(values, exposure * past[rows], lengths, self.wide, extrapolate=True)
            again = self._around(level, values, exposure, lengths, phases[rows])
            profile.factors[rows], profile.variances[rows] = again
        return profile

    def _around(
        self, level: Floats, values: Floats, exposure: Floats, lengths: Ints, phases: Ints
    ) -> Profile:
        """A phase's mean ratio is kept where it stands out from its own variation between cycles,
        which a one-off does not. Otherwise it is shrunk by the share of noise in all phases, or in
        its two neighbours."""
        width = values.shape[1]
        counted = (exposure > MIN_EXPOSURE) & (level > 0) & (phases[:, :width] >= 0)
        slots = Slots(phases + 1, width)
        # Sales that come and go are noisy. As with counts, the variance grows with the mean.
        odds = _odds_against_a_sale(counted & (values != 0), counted, slots) / self.narrow
        if self.narrow > 1:
            values = local_level(values, exposure, lengths, self.narrow)
        else:
            level *= exposure
        ratios = np.divide(values, level, out=np.ones_like(level), where=counted) - 1

        counts, sums, squares = map(slots.sum, (counted, ratios, ratios**2))
        n = counts.clip(min=1)
        means = sums / n
        scatter = (squares - sums * means).clip(min=0)
        dof = (n - 1).sum(axis=1, keepdims=True)
        # Until phases have repeated, all that is not a peak counts as noise.
        sizes = abs(ratios).sum(axis=1, keepdims=True) / _row_sums(counts).clip(min=1)
        prior = ((self.period - dof) / 8).clip(min=1)
        usual = 1.25 * _row_sums(np.sqrt(scatter * (n - 1))) / dof.clip(min=1)
        pooled = _row_sums(scatter.clip(max=(_ONE_OFF * usual) ** 2 * (n - 1)))
        noise = np.maximum((pooled + prior * (1.25 * sizes) ** 2) / (dof + prior) + 1e-30, odds)
        variances = np.maximum((scatter + noise) / n, noise).clip(min=odds * (1 + means)) / n
        t_squared = means**2 / variances

        seen = counts >= self.repeats
        excess = (np.minimum(means**2, _PEAK_T_SQUARED * noise / n) - noise / n - odds / n) * seen
        signal = (_row_sums(excess) / _row_sums(seen).clip(min=1)).clip(min=0)
        energy = np.pad((means**2 - 2 * variances).clip(min=0) * seen, ((0, 0), (1, 1)))
        signal = np.maximum(signal, (energy[:, :-2] + energy[:, 2:]) / 2)
        peak = seen / (1 + np.exp((_PEAK_T_SQUARED - t_squared) / 2))
        kept = peak + (seen - peak) * signal / (signal + variances)
        varies = peak * ((scatter + (_PEAK_VARIATION * means) ** 2) / n - noise).clip(min=0)
        return Profile(slots.spread(1 + kept * means), slots.spread(varies, width))


class Slots:
    """Sums the steps of each row by phase, and gives each step the value of its phase."""

    def __init__(self, phases: Ints, width: int, count: int | None = None) -> None:
        self._shape = len(phases), count or int(phases.max(initial=0)) + 1
        self._index = phases + self._shape[1] * np.arange(len(phases))[:, None]
        self._past = self._index[:, :width].ravel()

    def sum(self, terms: Floats | Bools) -> Floats:
        sums = np.bincount(self._past, terms.ravel(), self._shape[0] * self._shape[1])
        return sums.reshape(self._shape).astype(float, copy=False)

    def spread(self, by_phase: NDArray[Any], first: int = 0) -> NDArray[Any]:
        return by_phase.ravel().take(self._index[:, first:])


def local_level(
    values: Floats, exposure: Floats, lengths: Ints, span: int, extrapolate: bool = False
) -> Floats:
    """[R, L]: the sum of `values` over that of `exposure`, in `span` steps around each step.

    Windows stay whole at a row's ends. With `extrapolate`, the trend goes on from their centres.
    """
    rows, width = np.arange(len(values))[:, None], values.shape[1]
    span = min(span, width)
    sums, weights = (_window_sums(part, span) for part in (values, exposure))
    levels = np.divide(sums, weights, out=np.zeros_like(sums), where=weights > MIN_EXPOSURE)
    last = width - span
    first = np.minimum(width - lengths, last)[:, None]
    starts = np.arange(width) - span // 2
    level = levels.ravel().take(starts.clip(first, last) + rows * (last + 1))
    if extrapolate and last:
        reach = np.minimum(last - first, span)
        for end, inner in (first, first + reach), (np.full_like(first, last), last - reach):
            ends, inside = levels[rows, end], levels[rows, inner]
            change = (ends - inside) / np.maximum(ends + inside, 1e-300) * 2
            beyond = ((starts - end) * np.sign(end - inner)).clip(0, span)
            level += ends * change.clip(-1, 1) / reach.clip(min=1) * beyond
    return np.asarray(level)


def _odds_against_a_sale(sold: Bools, counted: Bools, slots: Slots) -> Floats:
    """[R, 1]: at a phase that has had one. Until phases have repeated, the step after a sale tells,
    or the row as a whole."""
    zero = counted & ~sold
    if not zero.any():
        return np.zeros((len(sold), 1))
    sales, zeros = slots.sum(sold), slots.sum(zero)
    overall = _row_sums(zeros) / _row_sums(sales).clip(min=1)
    stops, goes_on = (_row_sums(sold[:, :-1] & after[:, 1:]) for after in (zero, sold))
    prior = np.minimum(overall, (stops + 1) / (goes_on + 1 / (1 + overall)))
    return np.asarray((_row_sums(sales * zeros) + prior) / (_row_sums(sales * (sales - 1)) + 1))


def _window_sums(values: Floats, span: int) -> Floats:
    totals = np.cumsum(values, axis=1)
    sums = totals[:, span - 1 :].copy()
    sums[:, 1:] -= totals[:, :-span]
    return sums


def _row_sums(terms: Floats | Bools) -> Floats:
    """In order, so that unused phases, whose number depends on the batch, change no bit."""
    return np.cumsum(terms, axis=1, dtype=float)[:, -1:]

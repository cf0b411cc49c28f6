"""Takes the effects out of a context, and keeps those of the steps ahead to put them back."""

from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.decomposition.cycles import Cycle, Steps, local_level
from tsengine.forecast.decomposition.regression import Regression
from tsengine.forecast.decomposition.structural_zeros import closed_steps, stays_open
from tsengine.forecast.decomposition.typical_year import TypicalYear
from tsengine.forecast.preprocess.context import MIN_EXPOSURE, Context, Effects
from tsengine.forecast.preprocess.timeline import Timeline
from tsengine.forecast.window_lengths import Periods

_MAX_SMOOTHING = 3.0
_SIGNED_SHARE = 0.05  # of a row's values: fewer negative ones may be returns
_SIGNED_OFFSET = 20  # ranges: so far from zero, a factor acts as a shift
_UNKNOWN_EFFECT = 0.5  # the deviation of one, as a share of the row's size


class Decomposition(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What all series share. The rest is estimated for each row, from its own context."""

    closing_flags: list[tuple[int, float]] = []  # an input, and the value at which all is zero
    closing_periods: list[Steps] = []  # in which phases may be always zero
    regression: Regression | None = None
    intermittent_regression: Regression | None = None
    signed_regression: Regression | None = None
    cycles: list[Cycle] = []
    history_length: int = 0  # how many values it reads, if that is more than the members do
    local_time: bool = False  # whether days follow a zone's clock when it changes
    typical_year: TypicalYear | None = None

    def __str__(self) -> str:
        names = dict.fromkeys(str(cycle) for cycle in self.cycles)
        parts = [f"calendar: {', '.join(names)}"] * bool(names)
        if self.regression:
            form = "multiplicative" if self.regression.multiplicative else "additive"
            parts.append(f"inputs: {form}")
        return "; ".join(parts)

    @property
    def regressions(self) -> tuple[Regression | None, ...]:
        """For each of `regression_kinds`."""
        return self.regression, self.intermittent_regression, self.signed_regression

    def remove(
        self, context: Context, known: Floats, timeline: Timeline, periods: Periods
    ) -> Context:
        """`known` holds the inputs, [R, L + h, K]."""
        context = self.without_structural_zeros(context, known, timeline)
        if not (self.cycles or self.local_time or known.size or context.closed is not None):
            return context
        parts = Components.of(context, periods.h).with_inputs(self, known, periods)
        parts = parts.with_clock_changes(timeline, periods)
        if (year := self.typical_year) and (context.lengths < year.length).any():
            factors, variances = year.profile(context.lengths, timeline)
            parts = replace(parts, calendar=parts.calendar * factors, calendar_variance=variances)
        for cycle in self.cycles:
            parts = parts.with_cycle(cycle, timeline, periods)
        return parts.baseline(timeline, periods)

    def flagged(self, known: Floats) -> Bools:
        """[R, T]: where one of the inputs [R, T, K] says closed."""
        flags = [known[..., number] == value for number, value in self.closing_flags]
        return np.asarray(np.any(flags, axis=0))

    def without_structural_zeros(
        self, context: Context, known: Floats, timeline: Timeline
    ) -> Context:
        """Marks them as `closed`, where they count as unobserved."""
        width = context.width
        closed = np.zeros((len(context), width + timeline.h), bool)
        for number, value in self.closing_flags:
            flagged = known[..., number] == value
            exempt = stays_open(context.values, flagged[:, :width] & context.observed)
            closed |= flagged & ~exempt[:, None]
        rows = np.flatnonzero(context.minimum <= 0)
        for period in self.closing_periods if len(rows) else ():
            observed = context.observed[rows] & ~closed[rows, :width]
            phases = timeline.phases("steps", period)[rows]
            closed[rows] |= closed_steps(context.values[rows], observed, phases, period)
        if not closed.any():
            return context
        return replace(context, observed=context.observed & ~closed[:, :width], closed=closed)


def regression_kinds(recent: Context) -> tuple[Bools, Bools, Bools]:
    """The regular rows, the intermittent ones, and those so often negative that no factor fits."""
    negatives = ((recent.values < 0) & recent.observed).sum(axis=1)
    signed = (negatives > _SIGNED_SHARE * recent.counts) & ~recent.intermittent
    return ~(recent.intermittent | signed), recent.intermittent, signed


@dataclass(frozen=True, eq=False)
class Components:
    """A decomposition in progress: value = (remainder * calendar) * input_factor + input_shift."""

    context: Context  # without the effects of inputs
    input_factor: Floats  # [R, h]
    input_shift: Floats
    input_variance: Floats  # in the units of `context`
    calendar: Floats  # [R, L + h]
    calendar_variance: Floats  # [R, h], relative to the baseline
    unknown: Bools  # [R, h]: an input has no known effect
    season: Floats | None = None  # [R, L]: the main season's factors, which the members forecast
    features: tuple[Floats, ...] = ()  # [R, h] each

    @classmethod
    def of(cls, context: Context, h: int) -> Self:
        ones, zeros = np.ones((len(context), h)), np.zeros((len(context), h))
        calendar = np.ones((len(context), context.width + h))
        return cls(context, ones, zeros, zeros, calendar, zeros, zeros.astype(bool))

    def with_inputs(self, decomposition: Decomposition, known: Floats, periods: Periods) -> Self:
        if not known.size:
            return self
        context, width = self.context, self.context.width
        recent = context.last(periods.context_length)
        factor, shift = np.ones_like(self.calendar), np.zeros_like(self.calendar)
        variance, unknown = self.input_variance.copy(), self.unknown.copy()
        for regression, rows in zip(
            decomposition.regressions, regression_kinds(recent), strict=True
        ):
            if regression and rows.any():
                own = recent.take(rows)
                effects, variance[rows] = regression.effects(own, known[rows], width)
                unknown[rows] = regression.unknown(known[rows], width)
                if regression.multiplicative:
                    factor[rows] = np.exp(effects)
                    variance[rows] *= own.values.mean(axis=1, keepdims=True) ** 2
                else:
                    shift[rows] = effects
        sizes = abs(recent.values).mean(axis=1, keepdims=True)
        variance = variance.clip(min=unknown * (_UNKNOWN_EFFECT * sizes) ** 2)
        values = (context.values - shift[:, :width]) / factor[:, :width]
        return replace(
            self,
            context=replace(context, values=values),
            input_factor=factor[:, width:],
            input_shift=shift[:, width:],
            input_variance=variance,
            unknown=unknown,
        )

    def with_clock_changes(self, timeline: Timeline, periods: Periods) -> Self:
        """Members repeat the season step by step. This is how far local time departs from that."""
        if not timeline.local_time:
            return self
        season, steps = periods.season, replace(timeline, local_time=False)
        phases = np.hstack([one.phases("steps", season) for one in (timeline, steps)])
        by_clock, by_steps = np.hsplit(
            self._season_factors(phases, season).clip(min=MIN_EXPOSURE), 2
        )
        return self._with_factors(by_clock / by_steps, 0)

    def with_cycle(self, cycle: Cycle, timeline: Timeline, periods: Periods) -> Self:
        parts = self.with_season(timeline, periods)
        phases = timeline.phases(cycle.alignment, cycle.period)
        return parts._with_factors(*cycle.profile(*parts._exposed(), self.context.lengths, phases))

    def with_season(self, timeline: Timeline, periods: Periods) -> Self:
        """So that the main season is not taken for noise, or for another cycle."""
        if self.season is not None:
            return self
        season, width = periods.season, self.context.width
        if season == 1 or 3 * season > width or timeline.grid.steps_per_week == 1:
            return replace(self, season=np.ones((len(self.context), width)))
        phases = replace(timeline, local_time=False).phases("steps", season)
        return replace(self, season=self._season_factors(phases, season)[:, :width])

    def baseline(self, timeline: Timeline, periods: Periods) -> Context:
        """The context without the effects. Steps that say nothing about it are imputed."""
        context, width, offset = self.context, self.context.width, self._offset
        closed = np.zeros(self.calendar.shape, bool) if context.closed is None else context.closed
        hidden = closed[:, :width] | (self.calendar[:, :width] < MIN_EXPOSURE)
        observed = context.observed & ~hidden
        values, calendar = context.values, self.calendar[:, width:]
        if self.features:
            values = (values + offset) / self.calendar[:, :width].clip(min=MIN_EXPOSURE) - offset
        if hidden.any():
            rest = replace(self, context=replace(context, observed=observed), season=None)
            imputed = rest.with_season(timeline, periods)._imputed(periods)
            high = values.max(axis=1, keepdims=True, where=observed, initial=-np.inf)
            constant = high == values.min(axis=1, keepdims=True, where=observed, initial=np.inf)
            values = np.where(hidden, np.where(constant, high, imputed), values)
        level = (values[:, -periods.context_length :] + offset).mean(axis=1, keepdims=True)
        is_open = ~closed[:, width:]
        variance = self.input_variance * calendar**2 + self.calendar_variance * level**2
        effects = Effects(
            factor=calendar * self.input_factor * is_open,
            shift=(offset * (calendar - 1) * self.input_factor + self.input_shift) * is_open,
            deviation=np.sqrt(variance) * self.input_factor * is_open,
            cycles=np.stack(self.features, 2) if self.features else np.empty((*is_open.shape, 0)),
            smoothing=self._smoothing(values, observed, periods),
            unknown=self.unknown & is_open,
        )
        adjusted = replace(
            context, values=values, observed=observed, closed=hidden, effects=effects
        )
        return adjusted.padded(context.lengths)

    def _with_factors(self, factors: Floats, variances: Floats | float) -> Self:
        width = self.context.width
        return replace(
            self,
            calendar=self.calendar * factors,
            calendar_variance=self.calendar_variance + variances * self.calendar[:, width:] ** 2,
            features=(*self.features, factors[:, width:] - 1),
        )

    def _season_factors(self, phases: Ints, season: int) -> Floats:
        cycle = Cycle("", "steps", season, season)
        return cycle.profile(*self._exposed(), self.context.lengths, phases).factors

    @property
    def _offset(self) -> Floats:
        low, high = self.context.minimum, self.context.maximum
        return np.where(low < 0, _SIGNED_OFFSET * (high - low) - low, 0)[:, None]

    def _smoothing(self, baseline: Floats, observed: Bools, periods: Periods) -> Floats:
        """Changes are compared by their square roots, which a few peaks hardly move."""
        if not self.features:
            return np.ones((len(baseline), 1))
        recent, lag = np.s_[:, -periods.context_length :], periods.lag
        pairs = observed[recent][:, lag:] & observed[recent][:, :-lag]
        before, after = (
            np.sum(np.sqrt(abs(x[:, lag:] - x[:, :-lag])) * pairs, axis=1, keepdims=True)
            for x in (self.context.values[recent], baseline[recent])
        )
        return np.asarray((before / after.clip(min=1e-300)).clip(1, _MAX_SMOOTHING**0.5) ** 2)

    def _exposed(self) -> tuple[Floats, Floats]:
        """The values, and the product of their factors so far. Both are zero where unobserved."""
        observed, season = self.context.observed, 1 if self.season is None else self.season
        exposure = season * self.calendar[:, : self.context.width] * observed
        return (self.context.values + self._offset) * observed, exposure

    def _imputed(self, periods: Periods) -> Floats:
        """The level around each step, or else the row's mean, with the main season's pattern."""
        assert self.season is not None
        values, exposure = self._exposed()
        span, lengths = max(2 * periods.lag + 1, 7), self.context.lengths
        mean = values.sum(axis=1) / exposure.sum(axis=1).clip(min=MIN_EXPOSURE)
        level = local_level(values + 0.01 * mean[:, None], exposure + 0.01, lengths, span)
        return np.asarray(level * self.season - self._offset)

"""Chooses a model's decomposition: the form of its regression, and the cycles that it has.

Each choice is validated by exponential smoothing, from origins all over the training data. A
holdout at the end would not do, as it seldom holds last December.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.data.time.frequency import DAY
from tsengine.forecast.decomposition import structural_zeros
from tsengine.forecast.decomposition.candidates import Candidate, candidate_cycles
from tsengine.forecast.decomposition.cycles import Cycle, Slots
from tsengine.forecast.decomposition.decomposition import (
    Components,
    Decomposition,
    regression_kinds,
)
from tsengine.forecast.decomposition.regression import Regression
from tsengine.forecast.decomposition.typical_year import TypicalYear
from tsengine.forecast.models import classical
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.preprocess.pipeline import Pipeline
from tsengine.forecast.preprocess.timeline import Timeline, utc_offsets
from tsengine.forecast.window_lengths import Periods

_VALUES = 1_000_000  # in the contexts of one validation or regression
_ORIGINS = 50, 800  # at least, and at most
_MIN_GAIN = 0.007  # of the error, for a cycle to be worth its time
_LARGE_GAIN = 0.03  # which need not be steady
_SPANS = 12  # of time
_PEAK = 8.0  # times a row's usual change


def choose_decomposition(model: Pipeline, history: History, series: Ints) -> Decomposition:
    """`model` has none yet. Each of `series` has a value."""
    ends, periods, channels = history.panel.ends[series], model.periods, 1 + model.features.known
    longest = int(history.lengths(series, ends).max())
    groups = candidate_cycles(model, history, series, longest)

    def length(cycles: Iterable[Cycle]) -> int:
        """What they read, with room for the history to grow by a period."""
        return int(max((min(one.length, longest + one.period) for one in cycles), default=0))

    width = max(periods.context_length, length(chain(*chain(*groups))))
    span = max(width, min(longest, _VALUES // channels // len(series)))
    rows = history.sample(series, max(1, _VALUES // (span * channels)))
    latest = _Sample.of(model, history, rows, history.panel.ends[rows], span)
    if _follows_local_time(latest):
        model = replace(model, decomposition=Decomposition(local_time=True))
        latest = replace(latest, timeline=replace(latest.timeline, local_time=True))
    seasons = [one for one in chain(*groups[0]) if one.alignment == "steps"]
    result = _with_structural_zeros(latest, [int(one.period) for one in seasons])
    seasons = [one for one in seasons if one.period in result.closing_periods]
    if not (model.features.known or any(groups)):
        return result

    count = int(np.clip(_VALUES // ((width + periods.h) * channels), *_ORIGINS))
    reach, least = max(width // 2, periods.context_length), 2 * periods.lag + 4
    at = history.sample_origins(series, ends, reach, count, least, model.settings.seed)
    sample = _Sample.of(model, history, *at, width).without_zeros(result)
    if model.features.known:
        result = _with_regressions(result, latest.without_zeros(result), sample)
    cycles = _helpful_cycles(groups, result, sample) if len(sample.context) else []
    result = msgspec.structs.replace(result, cycles=cycles, history_length=length(cycles + seasons))
    return msgspec.structs.replace(result, typical_year=_typical_year(result, latest))


@dataclass(frozen=True, eq=False)
class _Sample:
    """Contexts with their inputs, and the values that followed."""

    context: Context
    known: Floats
    timeline: Timeline
    actuals: Floats
    periods: Periods

    @classmethod
    def of(
        cls, model: Pipeline, history: History, series: Ints, origins: Ints, width: int
    ) -> "_Sample":
        context, known, timeline = model.raw_context(history, series, origins, width)
        actuals = history.actuals(series, origins, model.periods.h)
        return cls(context, known[..., : model.features.known], timeline, actuals, model.periods)

    def without_zeros(self, decomposition: Decomposition) -> "_Sample":
        context = decomposition.without_structural_zeros(self.context, self.known, self.timeline)
        return replace(self, context=context)

    def components(self, decomposition: Decomposition) -> Components:
        parts = Components.of(self.context, self.periods.h)
        parts = parts.with_inputs(decomposition, self.known, self.periods)
        return parts.with_clock_changes(self.timeline, self.periods)

    def forecasts(self, parts: Components) -> Floats:
        periods = self.periods
        context = parts.baseline(self.timeline, periods).last(periods.context_length)
        return context.restore(classical.log_smoothing(context, periods.h, periods.lag))

    def losses(self, forecasts: Floats) -> Floats:
        """[R]: each row's scaled mean absolute error, or if it is intermittent its RMSE."""
        errors, seen = abs(np.nan_to_num(self.actuals - forecasts)), ~np.isnan(self.actuals)
        errors, power = errors / self.scale[:, None], 1 + self._recent.intermittent
        means = (errors.clip(max=50) ** power[:, None]).sum(axis=1) / seen.sum(axis=1).clip(min=1)
        return np.asarray(means ** (1 / power))

    @cached_property
    def scale(self) -> Floats:
        change = self._recent.mean_abs_change(self._recent.values, self._recent.lag)
        return np.where(change > 0, change, np.inf)

    @cached_property
    def _recent(self) -> Context:
        return self.context.last(self.periods.context_length)


class _Trial(NamedTuple):
    parts: Components
    forecasts: Floats


def _follows_local_time(latest: _Sample) -> bool:
    """Whether the zone's clock changes, and explains the day no worse than elapsed time does.

    People follow the clock, and the sun does not.
    """
    context, grid, season = latest.context, latest.timeline.grid, latest.periods.season
    if grid.unit != "elapsed" or season * grid.step % DAY:
        return False
    coming_year = latest.timeline.origins.max() + np.arange(12) * (30 * DAY // grid.step)
    if not np.ptp(utc_offsets(grid, coming_year)):
        return False
    values = np.where(context.observed, context.values - context.values.mean(axis=1)[:, None], 0)
    values /= np.linalg.norm(values, axis=1, keepdims=True).clip(min=1e-300)

    def explained(local_time: bool) -> float:
        phases = replace(latest.timeline, local_time=local_time).phases("steps", season)
        slots = Slots(phases, context.width)
        return float((slots.sum(values) ** 2 / slots.sum(context.observed).clip(min=1)).sum())

    return explained(True) >= explained(False)


def _with_structural_zeros(latest: _Sample, periods: list[int]) -> Decomposition:
    """The main season is always looked at, as series that come later may close in it."""
    context = latest.context
    inputs = latest.known[:, : context.width]
    flags = structural_zeros.closing_flags(context.values, context.observed, inputs)
    main = [latest.periods.season] * (latest.periods.season > 1)
    result = Decomposition(flags, main, local_time=latest.timeline.local_time)
    for period in periods:
        more = msgspec.structs.replace(result, closing_periods=[*result.closing_periods, period])
        before, after = (latest.without_zeros(one).context.counts.sum() for one in (result, more))
        result = more if after < before else result
    return result


def _with_regressions(result: Decomposition, latest: _Sample, sample: _Sample) -> Decomposition:
    """The best of an additive regression, a multiplicative one, and one with elasticities."""
    periods, context = latest.periods, latest.context
    lag = periods.lag if 3 * periods.lag <= np.median(context.lengths) else 1
    regular, intermittent, signed = regression_kinds(context.last(periods.context_length))

    def fits(rows: Bools, forms: list[tuple[bool, bool]]) -> list[Regression]:
        rows = rows if rows.any() else ~rows
        own, inputs = context.take(rows), latest.known[rows, : context.width]
        logs = (inputs > 0).all(axis=(0, 1)).any()
        return [Regression.fit(own, inputs, lag, *form) for form in forms if logs or not form[1]]

    def loss(option: Decomposition) -> float:
        return float(sample.losses(sample.forecasts(sample.components(option))).sum())

    forms = [(True, True), (True, False), (False, False)]  # multiplicative, and in logarithms
    choices = {
        "signed_regression": fits(signed, forms[2:]),
        "regression": fits(regular, forms if regular.any() or not signed.any() else forms[2:]),
        "intermittent_regression": fits(intermittent, forms[:2]),
    }
    for name, regressions in choices.items():
        options = [msgspec.structs.replace(result, **{name: one}) for one in regressions]
        result = min(options, key=loss) if len(options) > 1 and len(sample.context) else options[0]
    return result


def _helpful_cycles(
    groups: list[list[Candidate]], result: Decomposition, sample: _Sample
) -> list[Cycle]:
    """Adds each candidate in turn that helps. Within a group, the most promising is tried first."""
    parts = sample.components(result).with_season(sample.timeline, sample.periods)
    chosen: list[Cycle] = []
    best = _Trial(parts, sample.forecasts(parts))

    def trial(candidate: Candidate) -> _Trial:
        parts = best.parts
        for cycle in candidate:
            parts = parts.with_cycle(cycle, sample.timeline, sample.periods)
        return _Trial(parts, sample.forecasts(parts))

    for group in groups:
        start, trials = best, {candidate: trial(candidate) for candidate in group}
        for candidate in sorted(group, key=lambda one: sample.losses(trials[one].forecasts).sum()):
            if set(candidate).isdisjoint(chosen):
                tried = trials[candidate] if best is start else trial(candidate)
                if _helps(candidate, tried, best, sample):
                    best = tried
                    chosen += candidate
    return chosen


def _typical_year(result: Decomposition, latest: _Sample) -> TypicalYear | None:
    yearly = [cycle for cycle in result.cycles if cycle.name == "year"]
    if not yearly:
        return None
    parts, factors = latest.without_zeros(result).components(result), np.ones(1)
    for cycle in result.cycles:
        before, parts = parts.calendar, parts.with_cycle(cycle, latest.timeline, latest.periods)
        if cycle in yearly:
            factors = factors * np.divide(
                parts.calendar, before, np.ones_like(before), where=before > 0
            )
    return TypicalYear.of(factors, latest.context.lengths, latest.timeline, int(yearly[0].period))


def _helps(cycles: Candidate, new: _Trial, old: _Trial, sample: _Sample) -> bool:
    """Whether it lowers the error much or steadily, or is harmless with peaks that come true."""
    origins, losses = sample.timeline.origins, sample.losses(old.forecasts)
    spans = np.searchsorted(np.sort(origins), origins) * _SPANS // len(origins)
    # Series share their luck, so gains are counted by spans of time.
    gains = np.bincount(spans, losses - sample.losses(new.forecasts)) / max(losses.sum(), 1e-300)
    if gains.sum() > min(_MIN_GAIN - 2 * gains[gains < 0].sum(), _LARGE_GAIN):
        return True

    # A rare peak hardly moves the loss, and last year's may not have come round again yet.
    large = _PEAK * sample.scale[:, None]
    levels = np.median(old.parts.context.values, axis=1, keepdims=True)
    added = (new.parts.calendar - old.parts.calendar) * levels
    rises = abs(added[:, 2:] - added[:, :-2])
    has_peak = (np.minimum(rises[:, 2:], rises[:, :-2]) > large).any()
    tried = (abs(new.forecasts - old.forecasts) > large / 2) & ~np.isnan(sample.actuals)
    hits = tried & (abs(new.forecasts - sample.actuals) < abs(old.forecasts - sample.actuals))
    untested = cycles[0].repeats == 1 and not tried.any()
    borne_out = untested or hits.sum() >= max(2, 0.8 * tried.sum())
    return bool(has_peak and borne_out and gains.sum() > -_MIN_GAIN)

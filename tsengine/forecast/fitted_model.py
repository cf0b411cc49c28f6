"""Everything that a fit learns, and its forecast: by an ensemble, or by a fallback."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
import torch

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.ensemble.ensemble import Ensemble, baseline
from tsengine.forecast.intervals.distribution import ForecastDistribution
from tsengine.forecast.intervals.error_scales import STRATA, strata, with_effects
from tsengine.forecast.intervals.spread import Spread
from tsengine.forecast.models import classical
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.preprocess.pipeline import Pipeline
from tsengine.forecast.status import Status
from tsengine.forecast.training_span import AFTER_ALL, stated_end


@dataclass(frozen=True, eq=False)
class FittedModel(Pipeline):
    ensembles: list[Ensemble]  # at most one for intermittent series, and one for the others
    trained_until: int | None = None  # the position after all that it saw; None in an old file
    series_ends: dict[str, int] = field(default_factory=dict)  # see `training_span`
    sale_size: float = 0.0  # of a typical series, for the intervals of one that has never sold

    @property
    def first_valid_origin(self) -> int:
        """Of a holdout: a pretrained network's errors count only after its own training."""
        unknown = self.pretrained_window and self.settings.trained_until is None
        return AFTER_ALL if unknown else stated_end(self.settings, self.grid)

    @property
    def single_network(self) -> NeuralMember | None:
        """The only member, if each series' forecast is the output of one pretrained network."""
        match self.ensembles:
            case [Ensemble(members=[NeuralMember(pretrained=True, copies=1) as member])]:
                return member
        return None

    @property
    def description(self) -> list[str]:
        """A line each for the grid, any decomposition, and the ensembles."""
        grid = f"{self.grid.description}, season {self.periods.season}"
        return [line for part in (grid, self.decomposition, *self.ensembles) if (line := str(part))]

    def on(self, device: torch.device) -> Self:
        """The same model, whose networks run on `device`."""
        return replace(self, ensembles=[ensemble.on(device) for ensemble in self.ensembles])

    def routed_to(self, ensemble: Ensemble, intermittent: Bools) -> Bools:
        """Which rows go to `ensemble`. If it is the only one, it takes both kinds of series."""
        return np.asarray((intermittent == ensemble.intermittent) | (len(self.ensembles) == 1))

    def forecast(
        self,
        panel: Panel,
        series: Ints,
        origins: Ints,
        future: Floats | None = None,
        intervals: bool = True,
        muted: frozenset[str] = frozenset(),
        steps: int | None = None,
    ) -> ForecastDistribution:
        """A row for each series and origin. `future` and `muted` are as in `History`. Statuses
        are about the first `steps` of the horizon, or all.

        After a trailing gap or a long closure, a forecast starts before it, with a longer horizon.
        """
        history, h = History(panel, self.periods.lag, future, muted), self.periods.h
        calibrations = [ensemble.calibration for ensemble in self.ensembles]
        shaped = any(one.quantiles for one in self.ensembles)
        result = ForecastDistribution(len(series), self.periods, calibrations, intervals, shaped)
        indices = [None if one.labels is None else one.label_index(panel) for one in self.ensembles]
        result.floor[:] = self.floors(history, series, origins)
        gaps = history.trailing_gaps(series, origins)
        result.gaps[:] = gaps = np.maximum(gaps, self.closures(history, series, origins))
        extras = 2 ** np.frexp(gaps)[1].astype(np.int64) - 1  # rounded up, so that few differ
        has_values = history.lengths(series, origins) > 0
        for extra in np.unique(extras[has_values]).tolist():
            longer = replace(self, periods=msgspec.structs.replace(self.periods, h=h + extra))
            group = np.flatnonzero(has_values & (extras == extra))
            at = series[group], (origins - gaps)[group]
            for batch, context in longer.contexts(history, *at, self.periods.context_length):
                rows = group[batch]
                own = [None if index is None else index[series[rows]] for index in indices]
                longer._forecast_batch(result, rows, context, own, steps or h)
        np.maximum(result.point, result.floor[:, None], out=result.point)
        if not intervals:
            return result
        for number, calibration in enumerate(calibrations):
            if calibration.factors:
                rows = np.flatnonzero(result.ensemble_index == number)
                factors = pd.Series(calibration.factors).reindex(panel.labels, fill_value=1.0)
                result.stretch[rows] = factors.to_numpy()[series[rows]]
        # A series that has been constant only of late may change again.
        rows = np.flatnonzero(has_values & ~result.scale.any(axis=1))
        changes = history.rms_changes(series[rows], origins[rows])
        # One that has never sold is as if it had had one typical sale.
        unsold = (changes == 0) & (result.zero_shares[rows] == 1)
        lengths = history.lengths(series[rows], origins[rows])
        changes = np.where(unsold, self.sale_size / np.sqrt(lengths + 1), changes)
        result.scale[rows] = changes[:, None] * result.is_open[rows]
        return result

    def _forecast_batch(
        self,
        result: ForecastDistribution,
        rows: Ints,
        context: Context,
        indices: list[Ints | None],
        steps: int,
    ) -> None:
        """Writes these `rows` of `result`, whose steps lie their `gaps` after the context."""
        periods, (status, intermittent) = self.periods, self.initial_status(context)
        pending, points = status == Status.OK, np.empty((len(context), periods.h))
        quiet = (status == Status.CONSTANT) & intermittent
        for number, (ensemble, index) in enumerate(zip(self.ensembles, indices, strict=True)):
            routed = self.routed_to(ensemble, intermittent) if index is None else index >= 0
            # A row that has sold nothing of late is forecast as zero, with its peers' intervals.
            borrows = quiet & (ensemble.intermittent and ensemble.quantiles is not None)
            if (chosen := (pending & routed) | borrows).any():
                part, at = context if chosen.all() else context.take(chosen), rows[chosen]
                own = None if index is None else index[chosen]
                baselines, diverged = ensemble.forecast(part, periods, own)
                points[chosen] = part.restore(baselines * pending[chosen, None])
                status[np.flatnonzero(chosen)[diverged & pending[chosen]]] = Status.GUARDED
                result.calibration_index[at] = STRATA * number + strata(part, ensemble.intermittent)
                if result.has_intervals:
                    result.put_spread(at, ensemble.spread(part, periods, points[chosen]))
                pending &= ~chosen
        status[pending] = Status.UNSEEN

        if (rest := result.calibration_index[rows] < 0).any():
            part = context.take(rest)
            points[rest] = part.restore(self._fallback(part, intermittent[rest]))
            result.put_spread(rows[rest], _fallback_spread(part, status[rest], periods.h))

        asked: Any = np.s_[:, :steps]
        if periods.h > result.point.shape[1]:
            asked = np.arange(len(rows))[:, None], result.gaps[rows, None] + np.arange(steps)
        noted = self.floored(points[asked], result.floor[rows], context) * Status.FLOORED
        if effects := context.effects:
            moved = ((points != context.values[:, -1:]) & (effects.factor > 0)).any(axis=1)
            status[(status == Status.CONSTANT) & moved] = Status.OK
            noted[effects.unknown[asked].any(axis=1)] = Status.EXTRAPOLATED
        result.status[rows], result.zero_shares[rows] = status.clip(min=noted), context.zero_shares
        result.put_points(rows, points, effects.factor > 0 if effects else None)

    def _fallback(self, context: Context, intermittent: Bools) -> Floats:
        h, season = self.periods.h, self.periods.season
        if self.settings.is_baseline:
            return classical.METHODS[self.settings.method](context, h, season)
        means = classical.recent_mean(context, h, season)
        return np.where(intermittent[:, None], means, baseline(context, self.periods))


def _fallback_spread(context: Context, status: Ints, h: int) -> Spread:
    change = context.mean_abs_change(context.values, context.lag)
    unknown = (change == 0) & (status == Status.SHORT)  # too short to have varied
    scale = np.where(unknown, abs(context.values[:, -1]) / 2, change)
    return Spread(with_effects(context, np.repeat(scale[:, None], h, axis=1)))

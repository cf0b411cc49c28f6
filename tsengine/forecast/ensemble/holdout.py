"""Validates members on a holdout: the latest values of each series, left out of training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.ensemble.ensemble import Member, forecast_or_baseline, spread_of
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.intervals.error_scales import error_scales, strata
from tsengine.forecast.intervals.spread import KNOT_SCORES, Spread
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.models.tabular import TabularMember
from tsengine.forecast.models.training import TrainingSet, train_members
from tsengine.forecast.status import Status
from tsengine.progress import ProgressCallback

_ORIGINS = 4000  # over all series; each series has at least one
_MAX_ERRORS = 400_000
_MAX_VALUES = 8_000_000  # in the origins' contexts
_USUAL_SCORE = 1.2  # bounds 80% of an ensemble's scores: it is a little better than one network
_TIE = 0.1  # of the scale: a network's quantile this near to the floor is on it
_HORIZONS_FOR_FACTOR = 3  # a series with a holdout this long gets its own interval width


@dataclass(frozen=True)
class Holdout:
    """Forecasts from R origins, in the data's units."""

    points: Floats  # [members, R, h]
    actuals: Floats  # [R, h]
    scales: Floats  # [R, h], of the errors
    spread: Spread
    floors: Floats  # [R, 1]
    strata: Ints  # [R]
    series: Ints  # [R], an index into the N validated series
    horizons: Floats  # [N], the length of each holdout, in horizons

    @property
    def errors(self) -> Floats:
        """[members, R, h], scaled."""
        return Spread(self.scales).scores(self.actuals - self.points)

    def calibration(
        self, weights: Floats, labels: NDArray[np.object_], symmetric: bool, trust: float
    ) -> Calibration:
        """A series' factor is its mean error over that of all series, shrunk towards one.

        `trust`, from 0 to 1, is that in a quantile network's own widths.
        """
        errors = self._scores((weights[:, None, None] * self.points).sum(axis=0), symmetric)
        seen = ~np.isnan(errors)
        if self.spread.knots is not None and symmetric and seen.any():
            # A quantile network knows the whole history, and learns the holdout too. So the
            # holdout, which may have been calm or wild by chance, corrects a trusted one halfway.
            errors *= np.sqrt(
                (_USUAL_SCORE / max(np.quantile(abs(errors[seen]), 0.8), 0.01)) ** trust
            )
        sums = np.bincount(self.series, np.nansum(abs(errors), axis=1), len(labels))
        counts = np.bincount(self.series, seen.sum(axis=1), len(labels))
        own = (self.horizons >= _HORIZONS_FOR_FACTOR) & (counts > 0) & (sums.sum() > 0)
        factors = np.ones(len(labels))
        if own.sum() > 1:
            weight = self.horizons[own] / (self.horizons[own] + _HORIZONS_FOR_FACTOR)
            factors[own] += weight * (sums[own] / counts[own] / (sums.sum() / counts.sum()) - 1)
        named = dict(zip(labels[factors != 1], factors[factors != 1].tolist(), strict=True))
        errors, kept = errors / factors[self.series, None], seen.any(axis=1)
        return Calibration(errors[kept], symmetric, named, None if symmetric else self.strata[kept])

    def _scores(self, points: Floats, symmetric: bool) -> Floats:
        """The standardised errors. Many quantiles lie on the floor, so a value there gets a random
        one of theirs."""
        spread = self.spread.around(None if symmetric else points)
        scores = spread.scores(self.actuals - points)
        if spread.knots is None or not (ties := self.actuals <= self.floors).any():
            return scores
        highest = spread.scores(self.actuals - points + _TIE * spread.scale)[ties]
        shares = torch.special.ndtr(torch.from_numpy(highest.clip(-8, 8)))
        shares *= torch.from_numpy(1 - np.random.default_rng(0).random(len(shares)))
        scores[ties] = torch.special.ndtri(shares).numpy()
        return scores


def validate(
    members: Sequence[Member],
    quantiles: TabularMember | None,
    data: TrainingSet,
    intermittent: bool,
    first_origin: int,
    progress: ProgressCallback,
) -> Holdout:
    """Trains the members without the holdouts, and forecasts from origins inside them."""
    model, history, series, ends = data.model, data.history, data.series, data.ends
    periods, h, per_series = model.periods, model.periods.h, model.settings.per_series
    count = min(_ORIGINS, _MAX_ERRORS // h, _MAX_VALUES // model.row_size())
    held_out, index, steps_back = _split(history.lengths(series, ends), h, count)
    origins, train_ends = ends[index] - steps_back, ends - held_out
    trainable = model.classify(history, series, train_ends)[0] == Status.OK
    usable = history.trailing_gaps(series[index], origins) == 0
    usable &= (history.lengths(series[index], origins) > 0) & (origins >= first_origin)
    usable &= trainable[index] if per_series else trainable.any()
    index, origins = index[usable], origins[usable]

    points = np.zeros((len(members), len(index), h))
    scales, spreads = np.zeros((2, len(index), h))
    knots = np.zeros((len(index), h, len(KNOT_SCORES)), np.float32) if quantiles else None
    groups, floors = np.zeros_like(index), model.floors(history, series[index], origins)[:, None]
    actuals, label_index = history.actuals(series[index], origins, h), np.cumsum(trainable) - 1
    if len(index):
        past = data.before(train_ends, trainable)
        members = train_members([*map(_one_copy, members)], past, progress)
        quantiles = quantiles and past.trained(quantiles)
    for rows, context in model.contexts(history, series[index], origins, periods.context_length):
        status, kinds = model.initial_status(context)
        valid = status == Status.OK
        own = label_index[index[rows]] if per_series else None
        for number, member in enumerate(members):
            forecasts = context.restore(forecast_or_baseline(member, context, periods, own)[0])
            points[number, rows] = np.maximum(forecasts, floors[rows]) * valid[:, None]
        spread = spread_of(quantiles, context, periods, intermittent, not model.uses_raw_values)
        groups[rows] = strata(context, intermittent)
        scales[rows] = context.cached(error_scales, h, intermittent) * valid[:, None]
        if knots is not None:
            knots[rows] = spread.knots
            valid |= (status == Status.CONSTANT) & kinds & intermittent
        spreads[rows] = spread.scale * valid[:, None]
    horizons = np.isin(np.arange(len(series)), index[scales.any(axis=1)]) * held_out / h
    return Holdout(points, actuals, scales, Spread(spreads, knots), floors, groups, index, horizons)


def _split(lengths: Ints, h: int, count: int) -> tuple[Ints, Ints, Ints]:
    """Each series' holdout length; and for each origin, its series and its distance from the end.

    A holdout is longer than a horizon, and longer still with few series. It takes at most a third
    of its series, or half if a horizon needs that.
    """
    each = max(1, count // len(lengths))
    limit = np.maximum(lengths // 3, np.minimum(h, lengths // 2))
    held_out = np.minimum(h + max(h // 2, each // 2), limit)
    counts = np.minimum(each, held_out)
    # Origins are spread over those with a whole horizon after them, if there are enough.
    spans = np.maximum(held_out - h + 1, counts)
    series = np.repeat(np.arange(len(lengths)), counts)
    rank = np.arange(len(series)) - (np.cumsum(counts) - counts)[series]
    return held_out, series, held_out[series] - rank * spans[series] // counts[series]


def _one_copy(member: Member) -> Member:
    """One copy is enough to validate. A pretrained network keeps its copies, which differ."""
    if isinstance(member, NeuralMember) and member.train_config and not member.pretrained:
        return replace(member, train_config=msgspec.structs.replace(member.train_config, copies=1))
    return member

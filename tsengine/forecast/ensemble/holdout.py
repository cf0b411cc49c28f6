"""Validates members on a holdout: the latest values of each series, left out of training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.ensemble.ensemble import Member, forecast_or_baseline
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.intervals.error_scales import error_scales
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.models.training import train_members
from tsengine.forecast.preprocess.context_builder import History
from tsengine.progress import ProgressCallback

_ORIGINS = 4000  # over all series; each series has at least one
_MAX_ERRORS = 400_000
_HORIZONS_FOR_FACTOR = 3  # a series with a holdout this long gets its own interval width


@dataclass(frozen=True)
class HoldoutErrors:
    errors: Floats  # [members, R, h]: actual minus forecast, divided by the row's error scale
    series: Ints  # [R], an index into the N validated series
    strata: Ints  # [R]
    horizons: Floats  # [N], the length of each holdout, in horizons

    def calibration(
        self, weights: Floats, labels: NDArray[np.object_], symmetric: bool
    ) -> Calibration:
        """A series' factor is its mean error over that of all series, shrunk towards one."""
        errors = (weights[:, None, None] * self.errors).sum(axis=0)
        seen = ~np.isnan(errors)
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


def validate(
    members: Sequence[Member],
    model: FittedModel,
    history: History,
    series: Ints,
    intermittent: bool,
    progress: ProgressCallback,
) -> HoldoutErrors:
    """Trains the members without the holdouts, and forecasts from origins inside them."""
    periods, ends, per_series = model.periods, history.panel.ends[series], model.settings.per_series
    held_out, index, steps_back = _split(history.lengths(series, ends), h := periods.h)
    origins, train_ends = ends[index] - steps_back, ends - held_out
    trainable = model.classify(history, series, train_ends)[0]
    usable = model.classify(history, series[index], origins)[0]
    usable &= history.trailing_gaps(series[index], origins) == 0
    usable &= origins >= model.first_valid_origin
    usable &= trainable[index] if per_series else trainable.any()
    index, origins = index[usable], origins[usable]
    errors, strata = np.empty((len(members), len(index), h)), np.zeros_like(index)
    horizons = np.isin(np.arange(len(series)), index) * held_out / h
    if not len(index):
        return HoldoutErrors(errors, index, strata, horizons)

    members = [_one_copy(member) for member in members]
    members = train_members(
        members, model, history, series[trainable], train_ends[trainable], progress
    )
    label_index = (np.cumsum(trainable) - 1)[index]
    for rows, context in model.contexts(history, series[index], origins, periods.context_length):
        at, own = (series[index[rows]], origins[rows]), label_index[rows] if per_series else None
        actual, floor = history.actuals(*at, h), model.floors(history, *at)[:, None]
        scale, strata[rows] = error_scales(context, h, intermittent)
        for number, member in enumerate(members):
            forecasts, _ = forecast_or_baseline(member, context, periods, own)
            errors[number, rows] = actual - np.maximum(forecasts + context.effects, floor)
        errors[:, rows] /= np.where(scale > 0, scale, np.nan)
    return HoldoutErrors(errors, index, strata, horizons)


def _split(lengths: Ints, h: int) -> tuple[Ints, Ints, Ints]:
    """Each series' holdout length; and for each origin, its series and its distance from the end.

    A holdout is longer than a horizon, and longer still with few series. It takes at most a third
    of its series, or half if a horizon needs that.
    """
    each = max(1, min(_ORIGINS, _MAX_ERRORS // h) // len(lengths))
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

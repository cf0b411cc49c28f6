"""Members tried on the newest values of each series, which they were not trained on."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.ensemble.ensemble import guarded
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.intervals.error_scales import error_scales
from tsengine.forecast.models.members import Member, Neural
from tsengine.forecast.models.training import train_members
from tsengine.forecast.preprocess.history import History
from tsengine.progress import ProgressCallback

_ORIGINS = 4000  # over all series; each series has at least one
_MOST_ERRORS = 400_000
_OWN_HORIZONS = 3  # a tail this long says how large its own series' errors are


@dataclass(frozen=True)
class Trial:
    errors: Floats  # [members, R, h]: actual less forecast, in units of each row's scale
    owners: Ints  # [R], each row's place among the series
    strata: Ints  # [R]
    horizons: Floats  # [N], how many horizons long each tail is

    def calibration(
        self, weights: Floats, labels: NDArray[np.object_], symmetric: bool
    ) -> Calibration:
        """A series with a long tail gets a factor: its errors' size, shrunk towards that of all."""
        errors = (weights[:, None, None] * self.errors).sum(axis=0)
        seen = ~np.isnan(errors)
        sizes = np.bincount(self.owners, np.nansum(abs(errors), axis=1), len(labels))
        counts = np.bincount(self.owners, seen.sum(axis=1), len(labels))
        own = (self.horizons >= _OWN_HORIZONS) & (counts > 0) & (sizes.sum() > 0)
        factors = np.ones(len(labels))
        if own.sum() > 1:
            trust = self.horizons[own] / (self.horizons[own] + _OWN_HORIZONS)
            factors[own] += trust * (sizes[own] / counts[own] / (sizes.sum() / counts.sum()) - 1)
        named = dict(zip(labels[factors != 1], factors[factors != 1].tolist(), strict=True))
        errors, kept = errors / factors[self.owners, None], seen.any(axis=1)
        return Calibration(errors[kept], symmetric, named, None if symmetric else self.strata[kept])


def try_out(
    members: list[Member],
    model: FittedModel,
    history: History,
    series: Ints,
    sparse: bool,
    progress: ProgressCallback,
) -> Trial:
    h, ends, per_series = model.periods.h, history.panel.ends[series], model.settings.per_series
    tails, owners, back = _tails(history.lengths(series, ends), h)
    learnable = model.learnable(history, series, ends - tails)[0]
    usable = model.learnable(history, series[owners], ends[owners] - back)[0]
    usable &= history.staleness(series[owners], ends[owners] - back) == 0
    usable &= learnable[owners] if per_series else learnable.any()
    owners, origins = owners[usable], (ends[owners] - back)[usable]
    errors = np.empty((len(members), len(owners), h))
    trial = Trial(
        errors, owners, np.zeros_like(owners), np.isin(np.arange(len(series)), owners) * tails / h
    )
    if not len(owners):
        return trial

    members = [_one_copy(member) for member in members]
    members = train_members(
        members, model, history, series[learnable], (ends - tails)[learnable], progress
    )
    places = (np.cumsum(learnable) - 1)[owners]
    for rows, context in model.contexts(history, series[owners], origins, model.periods.reach):
        at = series[owners[rows]], origins[rows]
        actual = history.actuals(*at, h)
        scale, trial.strata[rows] = error_scales(context, h, sparse)
        floor = np.where(model.keeps_positive(history, *at), 0, -np.inf)[:, None]
        for number, member in enumerate(members):
            forecasts = guarded(
                member, context, model.periods, places[rows] if per_series else None
            )[0]
            errors[number, rows] = actual - np.maximum(forecasts + context.effects, floor)
        errors[:, rows] /= np.where(scale > 0, scale, np.nan)
    return trial


def _tails(lengths: Ints, h: int) -> tuple[Ints, Ints, Ints]:
    """The length of each tail; and for each origin its series, and how far it lies from the end.

    A tail is over a horizon long, and longer where series are few. It takes a third of its series
    at most, or half if a horizon needs that.
    """
    each = max(1, min(_ORIGINS, _MOST_ERRORS // h) // len(lengths))
    room = np.maximum(lengths // 3, np.minimum(h, lengths // 2))
    tails = np.minimum(h + max(h // 2, each // 2), room)
    counts = np.minimum(each, tails)
    # Origins are spread over those with a whole horizon after them, if there are enough.
    spans = np.maximum(tails - h + 1, counts)
    series = np.repeat(np.arange(len(lengths)), counts)
    turn = np.arange(len(series)) - (np.cumsum(counts) - counts)[series]
    return tails, series, tails[series] - turn * spans[series] // counts[series]


def _one_copy(member: Member) -> Member:
    """A trained network's copies differ already, and stay."""
    if isinstance(member, Neural) and member.effort and member.design.unit != "none":
        return replace(member, effort=replace(member.effort, copies=1))
    return member

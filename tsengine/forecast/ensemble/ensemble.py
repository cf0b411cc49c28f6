"""A weighted average of members, with a guard against those that diverge."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.engine import Network
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.intervals.error_scales import error_scales, seasonal_scales
from tsengine.forecast.intervals.spread import Spread
from tsengine.forecast.models.classical import ClassicalMember, seasonal_naive
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.models.tabular import TabularMember
from tsengine.forecast.preprocess.context import MIN_EXPOSURE, Context
from tsengine.forecast.settings import Point
from tsengine.forecast.window_lengths import Periods
from tsengine.model_names import CLASSICAL_METHODS

Member = ClassicalMember | NeuralMember | TabularMember

_LEAST_DOUBT = 0.6  # of the effects' uncertainty, which a network may not have met in training
_DIVERGENCE_MARGIN = 3  # a forecast may leave its history's range by this many times that range


@dataclass(frozen=True, eq=False)
class Ensemble:
    members: list[Member]
    weights: list[float]
    intermittent: bool  # the kind of series that it is for
    point: Point
    calibration: Calibration
    labels: list[str] | None = None  # the series' ids, if each has its own networks
    quantiles: TabularMember | None = None  # it shapes the intervals
    seasonal_spread: bool = False  # whether, without `quantiles`, they follow the season

    @property
    def neural_members(self) -> list[NeuralMember]:
        return [member for member in self.members if isinstance(member, NeuralMember)]

    def with_networks(self, networks: Iterable[Network], labels: list[str]) -> Self:
        """With a new network for each of `neural_members`, which holds these series' models."""
        new = dict(zip(self.neural_members, networks, strict=True))
        members = [replace(m, network=new[m]) if m in new else m for m in self.members]
        return replace(self, members=members, labels=labels)

    def on(self, device: torch.device) -> Self:
        members = [
            m if isinstance(m, ClassicalMember) else replace(m, device=device) for m in self.members
        ]
        quantiles = self.quantiles and replace(self.quantiles, device=device)
        return replace(self, members=members, quantiles=quantiles)

    def label_index(self, panel: Panel) -> Ints:
        """Each series' index in `labels`, or -1."""
        known, wanted = (pd.Index(ids, dtype=object) for ids in (self.labels or [], panel.labels))
        return np.asarray(known.get_indexer(wanted), np.int64)

    def forecast(
        self, context: Context, periods: Periods, label_index: Ints | None
    ) -> tuple[Floats, Bools]:
        """[R, h], and the rows in which a member diverged."""
        total, diverged = np.zeros((len(context), periods.h)), np.zeros(len(context), bool)
        for member, weight in zip(self.members, self.weights, strict=True):
            forecasts, replaced = forecast_or_baseline(member, context, periods, label_index)
            total += weight * forecasts
            diverged |= replaced
        return total, diverged

    def spread(self, context: Context, periods: Periods, points: Floats) -> Spread:
        """Of the errors of these `points` [R, h]."""
        spread = spread_of(
            self.quantiles, context, periods, self.intermittent, self.seasonal_spread
        )
        return spread.around(points if self.intermittent else None)

    def __str__(self) -> str:
        shares = dict.fromkeys((member.name for member in self.members), 0.0)
        for member, weight in zip(self.members, self.weights, strict=True):
            shares[member.name] += weight
        names = {key: name for name, key in CLASSICAL_METHODS.items()}
        listed = ", ".join(f"{names.get(name, name)} {share:.0%}" for name, share in shares.items())
        return f"{self.point}s{' of intermittent series' * self.intermittent}: {listed}"


def spread_of(
    quantiles: TabularMember | None,
    context: Context,
    periods: Periods,
    intermittent: bool,
    seasonal: bool,
) -> Spread:
    """Before it is put `around` a forecast."""
    if quantiles is None:
        scales_of = seasonal_scales if seasonal else error_scales
        return Spread(context.cached(scales_of, periods.h, intermittent))
    outputs, _, unit = quantiles.outputs(context, periods)
    if not (effects := context.effects):
        return Spread.of_quantiles(unit, outputs, intermittent)
    doubt = _LEAST_DOUBT * effects.deviation
    scales = np.maximum(unit * effects.factor, doubt / 100)
    return Spread.of_quantiles(scales, outputs, intermittent, doubt)


def baseline(context: Context, periods: Periods) -> Floats:
    return seasonal_naive(context, periods.h, periods.lag)


def forecast_or_baseline(
    member: Member, context: Context, periods: Periods, label_index: Ints | None
) -> tuple[Floats, Bools]:
    """A member's forecasts, with the baseline in the rows where it diverged; and those rows.

    A pretrained network has diverged only if its forecast is not finite.
    """
    forecasts = member.forecast(context, periods, label_index)
    if context.effects:  # no member has learnt the baseline where the effects hide it
        hidden = context.effects.factor < MIN_EXPOSURE
        forecasts = np.where(hidden, context.values[:, -1:], forecasts)
    if isinstance(member, NeuralMember) and member.pretrained:
        valid = np.asarray(np.isfinite(forecasts).all(axis=1))
    else:
        low, high = context.minimum, context.maximum
        margin = _DIVERGENCE_MARGIN * (high - low) * (1 + periods.h / context.lengths)
        valid = (forecasts.min(axis=1) >= low - margin) & (forecasts.max(axis=1) <= high + margin)
    forecasts[~valid] = baseline(context.take(~valid), periods)
    return forecasts, ~valid

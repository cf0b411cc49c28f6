"""The effects of known inputs (exogenous variables): a regression with random slopes.

All series share a slope for each input, and each row departs from it as far as its own context
shows. Changes are regressed on changes, so that no trend or season is taken for an effect.
"""

import math
import sys
from typing import Annotated, NamedTuple, Self

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from tsengine.data.arrays import Bools, Floats
from tsengine.forecast.decomposition.cycles import Steps
from tsengine.forecast.preprocess.channels import clipped, each_step, extremes
from tsengine.forecast.preprocess.context import Context

Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
NonNegative = Annotated[float, Meta(ge=0, le=sys.float_info.max)]

_RELATIVE_RIDGE = 1e-4  # so that inputs which move together share their effect
_MIN_T_TO_EXTRAPOLATE = 5.0  # the larger a slope's t statistic, the further it is followed
_PRIOR_DEPARTURE = 0.3  # of a row's slope, as a share of the shared one
_MAX_REACH = 10
_MAX_LOG_FACTOR = 8.0


class Term(Struct, frozen=True, forbid_unknown_fields=True):
    """One input. The slope is for each `scale` of it, or of its logarithm."""

    scale: NonNegative  # 0 for an input that never varied
    low: float  # beyond these, the effect is unknown and is not extrapolated
    high: float
    log: bool = False
    slope: Finite = 0.0
    precision: NonNegative = 0.0  # of the rows' departures from `slope`
    confounded: bool = False  # it never changed over the lag, so a level or season hid its effect

    def widened(self, reach: float) -> Self:
        """With up to `reach` times its range added on each side. A range that is narrow beside
        its values, such as prices from 19.80 to 19.90, says little about any other."""
        size = max(abs(self.low), abs(self.high), 1e-300)
        reach = min(reach, _MAX_REACH * (self.high - self.low) / size)
        if self.log:
            factor = math.exp(min(reach * math.log(self.high / self.low), 50))
            return replace(self, low=self.low / factor, high=self.high * factor)
        margin = reach * (self.high - self.low)
        return replace(self, low=self.low - margin, high=self.high + margin)


class InputEffects(NamedTuple):
    effects: Floats  # [R, L + h], relative to the last step: shifts, or logarithms of factors
    variances: Floats  # [R, h]: of the effects of values that the row has not seen


class _Equations(NamedTuple):
    """The normal equations for the rows' departures from the shared slopes."""

    gram: Floats  # [R, K, K], with a ridge
    score: Floats  # [R, K]
    noise: Floats  # [R, 1]: the variance of a residual
    solvable: Bools  # [R, 1]


class Regression(Struct, frozen=True, forbid_unknown_fields=True):
    terms: list[Term]
    lag: Steps  # over which changes are taken
    multiplicative: bool = False
    ridge: Annotated[float, Meta(gt=0, le=1)] = 1e-20

    @classmethod
    def fit(
        cls, context: Context, inputs: Floats, lag: int, multiplicative: bool, log: bool
    ) -> Self:
        """From `inputs` [R, L, K]. With `log`, the slopes of positive inputs are elasticities."""
        changed = (inputs[:, lag:] != inputs[:, :-lag])[context.unpadded[:, :-lag]].any(axis=0)
        columns = zip(inputs[context.unpadded].T, changed, strict=True)
        terms = [_term(column, log, confounded=not varied) for column, varied in columns]
        regression = cls(terms, lag, multiplicative)
        x = regression._encoded(inputs)
        for _ in range(5 if multiplicative and context.minimum.min() <= 0 else 1):  # Newton's steps
            slopes, spread, variances = _pool(regression._equations(context, x), regression._slopes)
            fitted = zip(terms, slopes.tolist(), spread.tolist(), strict=True)
            terms = [replace(term, slope=slope, precision=1 / one) for term, slope, one in fitted]
            regression = replace(regression, terms=terms)
        reaches = (slopes**2 / variances / _MIN_T_TO_EXTRAPOLATE**2 - 1).clip(min=0).tolist()
        return replace(regression, terms=list(map(Term.widened, terms, reaches)))

    def effects(self, recent: Context, inputs: Floats, width: int) -> InputEffects:
        """For `inputs` [R, width + h, K]. The departures are fitted on the `recent` values."""
        x, past = self._encoded(inputs), slice(width - recent.width, width)
        gram, score, noise, solvable = self._equations(recent, x[:, past])
        gram += _diagonal(noise * [term.precision for term in self.terms])
        inverse = np.linalg.inv(gram)
        departures = (inverse * score[:, None]).sum(axis=2)
        # Each is shrunk by the share of it that noise would explain, given the others.
        variances = noise / gram.diagonal(0, 1, 2)
        departures *= solvable * (1 - variances / (departures**2).clip(min=variances + 1e-300))
        effects = np.einsum("rtk,rk->rt", x - x[:, width - 1 : width], self._slopes + departures)
        if self.multiplicative:
            effects = effects.clip(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)

        unseen = self._encoded(inputs[:, width:], clip=False)
        unseen -= unseen.clip(*extremes(x[:, past]))
        unknown = noise * ((unseen @ inverse) * unseen).sum(axis=2)
        return InputEffects(effects, unknown.clip(0, 1 if self.multiplicative else None))

    def unknown(self, inputs: Floats, width: int) -> Bools:
        """[R, h]: where one of `inputs` [R, width + h, K] is far from all with a known effect."""
        (low, high), ahead = self._ranges, inputs[:, width:]
        as_before = inputs[:, width - self.lag + np.arange(ahead.shape[1]) % self.lag]
        known = np.where([term.confounded for term in self.terms], as_before, ahead.clip(low, high))
        return np.asarray((abs(ahead - known) > (high - low) / 2).any(axis=2))

    @property
    def _slopes(self) -> Floats:
        return np.array([term.slope for term in self.terms])

    @property
    def _ranges(self) -> Floats:
        return np.array([(term.low, term.high) for term in self.terms]).T

    def _encoded(self, inputs: Floats, clip: bool = True) -> Floats:
        x = clipped(inputs, *self._ranges) if clip else inputs.copy()
        for number in (number for number, term in enumerate(self.terms) if term.log):
            x[..., number] = np.log(x[..., number].clip(min=1e-300))
        x /= each_step([term.scale or np.inf for term in self.terms], x)
        return x

    def _equations(self, context: Context, x: Floats) -> _Equations:
        lag, count = self.lag, len(self.terms)
        changes = x[:, lag:] - x[:, :-lag]
        residuals, weights = self._residuals(context, np.einsum("rtk,k->rt", changes, self._slopes))
        columns = np.concatenate([changes, residuals[..., None]], axis=2)
        total = weights.sum(axis=1)[:, None, None].clip(min=1e-300)
        columns -= weights[:, None] @ columns / total  # a trend is no effect
        products = (columns * weights[..., None]).swapaxes(1, 2) @ columns
        plain, score, squares = products[:, :-1, :-1], products[:, :-1, -1], products[:, -1, -1]
        gram = plain + _diagonal(self.ridge + _RELATIVE_RIDGE * plain.diagonal(0, 1, 2))
        own = np.linalg.solve(gram, score[..., None])
        unexplained = squares - (own[..., 0] * (2 * score - (plain @ own)[..., 0])).sum(axis=1)
        dof = (weights > 0).sum(axis=1) - count - 1
        solvable = dof > 1
        # Neighbouring changes share a value, which about doubles a slope's variance.
        noise = 2 * np.where(solvable, unexplained.clip(min=1e-12 * squares), squares)
        return _Equations(gram, score, (noise / dof.clip(min=1))[:, None], solvable[:, None])

    def _residuals(self, context: Context, expected: Floats) -> tuple[Floats, Floats]:
        """Each pair's change less the `expected` one, on the slopes' scale, and its weight."""
        now, before = context.values[:, self.lag :], context.values[:, : -self.lag]
        pairs = context.observed[:, self.lag :] & context.observed[:, : -self.lag]
        if not self.multiplicative:
            return now - before - expected, pairs.astype(float)
        pairs &= (now >= 0) & (before >= 0)
        positive = pairs & (now > 0) & (before > 0)
        ratios = np.divide(now, before, out=np.ones_like(now), where=positive)
        residuals, weights = np.log(ratios) - expected, positive.astype(float)
        # Where zeros are common, a Poisson regression. Given a pair's sum, the level drops out.
        if (counts := context.zero_shares > 0.05).any():
            now, sums = now[counts], (now + before)[counts] * pairs[counts]
            shares = 1 / (1 + np.exp(-expected[counts].clip(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)))
            weights[counts] = sums * shares * (1 - shares)
            errors = np.where(sums > 0, now - sums * shares, 0)
            residuals[counts] = errors / np.where(sums > 0, weights[counts], 1)
        return residuals, weights


def _term(values: Floats, log: bool, confounded: bool) -> Term:
    low, high = float(values.min()), float(values.max())
    log = log and low > 0
    scale = float((np.log(values) if log else values).std()) * (high > low)
    return Term(scale, low, high, log, confounded=confounded)


def _pool(equations: _Equations, slopes: Floats) -> tuple[Floats, Floats, Floats]:
    """The shared slopes, the variance of the rows' around them, and that of their estimate."""
    gram, score, noise, solvable = equations
    rows = (solvable & (noise > 0))[:, 0]
    if not rows.any():
        return slopes, np.ones_like(slopes), np.full_like(slopes, np.inf)
    information, score = gram[rows] / noise[rows, None], score[rows] / noise[rows]
    pooled = np.linalg.inv(information.sum(axis=0))
    step, variances = pooled @ score.sum(axis=0), pooled.diagonal()
    own_variances = 1 / information.sum(axis=0).diagonal()
    spread = (slopes + step) ** 2 + len(score) * own_variances
    for _ in range(12):  # expectation maximisation
        covariances = np.linalg.inv(information + np.diag(1 / spread))
        shares, own = covariances @ information, (covariances @ score[..., None])[..., 0]
        step = np.linalg.solve(shares.sum(axis=0), own.sum(axis=0))
        squares = (own - shares @ step) ** 2 + covariances.diagonal(0, 1, 2)
        prior = (_PRIOR_DEPARTURE * (slopes + step)) ** 2 + own_variances
        spread = (squares.sum(axis=0) + prior) / (len(score) + 1)
    slopes = slopes + step
    return slopes * (1 - own_variances / (slopes**2).clip(min=own_variances)), spread, variances


def _diagonal(values: Floats) -> Floats:
    return np.asarray(values[..., None] * np.eye(values.shape[-1]))

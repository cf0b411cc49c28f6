"""How much each member of an ensemble counts."""

from collections.abc import Iterator

import numpy as np

from tsengine.data.arrays import Floats
from tsengine.forecast.settings import Point

_ROUNDS = 60
_MOST_VALUES = 100_000
_LEAST_WEIGHT = 0.02  # a member below it is not worth training again


def choose_weights(errors: Floats, prior: Floats, point: Point, independent: float) -> Floats:
    """Minimises the combined `errors` [members, R, h], plus the distance from the `prior`.

    The errors come from so many `independent` horizons: the more, the less the prior counts.
    """
    seen = ~np.isnan(errors[0])
    if len(prior) == 1 or not seen.any():
        return prior
    errors = np.nan_to_num(errors)
    # No row may decide alone, however small its scale was.
    sizes = abs(errors).mean(axis=0).sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
    errors = (errors / np.maximum(1, sizes / max(3 * np.median(sizes), 1e-9))[:, None])[:, seen]
    errors = errors[:, :: 1 + errors.shape[1] // _MOST_VALUES]

    # However many the series, their tails share one stretch of time, which may mislead.
    stiffness = 0.06 + 0.3 / np.sqrt(max(1, independent))
    power = 1 if point == "median" else 2

    def cost(weights: Floats) -> float:
        size = np.mean(abs(_combined(weights, errors)) ** power) ** (1 / power)
        distance = weights @ np.log(weights.clip(min=1e-300) / prior)
        return float(np.log(size + 1e-9) + stiffness * distance)

    # The descent may pass by a member that is all but exact.
    weights = min([*_descent(errors, prior, point, stiffness), *np.eye(len(prior))], key=cost)
    weights = np.where(weights < _LEAST_WEIGHT, 0, weights)
    return np.asarray(weights / weights.sum())


def _descent(errors: Floats, prior: Floats, point: Point, stiffness: float) -> Iterator[Floats]:
    """Mirror descent, on the logarithm of the errors' size."""
    weights, tilt = prior, np.zeros_like(prior)
    for turn in range(_ROUNDS):
        yield weights
        combined = _combined(weights, errors)
        pull = np.sign(combined) if point == "median" else combined
        if (loss := (pull * combined).sum()) == 0:
            return
        slope = (errors * pull).sum(axis=1) / loss
        tilt -= (slope - slope @ weights + stiffness * tilt).clip(-0.5, 0.5) * 8 / np.sqrt(turn + 4)
        weights = prior * np.exp(tilt - tilt.max())
        weights /= weights.sum()


def _combined(weights: Floats, errors: Floats) -> Floats:
    return np.asarray((weights[:, None] * errors).sum(axis=0))

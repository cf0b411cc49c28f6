"""Ensemble weights: those with the least holdout error, regularised towards a prior."""

from collections.abc import Iterator

import numpy as np

from tsengine.data.arrays import Floats
from tsengine.forecast.settings import Point

_ITERATIONS = 60
_MAX_ERRORS = 100_000
_MIN_WEIGHT = 0.02  # a member below it is not worth training again


def choose_weights(errors: Floats, prior: Floats, point: Point, independent: float) -> Floats:
    """Minimises the combined `errors` [members, R, h], plus the KL divergence from the `prior`.

    The errors come from this many `independent` horizons: the more, the less the prior counts.
    """
    seen = ~np.isnan(errors[0])
    if len(prior) == 1 or not seen.any():
        return prior
    errors = np.nan_to_num(errors)
    # Caps each row's influence, however small its scale was.
    sizes = abs(errors).mean(axis=0).sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
    errors = (errors / np.maximum(1, sizes / max(3 * np.median(sizes), 1e-9))[:, None])[:, seen]
    errors = np.ascontiguousarray(errors[:, :: 1 + errors.shape[1] // _MAX_ERRORS])

    # The holdouts cover the same dates, so their errors are correlated, however many there are.
    penalty = 0.06 + 0.3 / np.sqrt(max(1, independent))
    power = 1 if point == "median" else 2

    def cost(weights: Floats) -> float:
        size = np.mean(abs(_combined(weights, errors)) ** power) ** (1 / power)
        divergence = weights @ np.log(weights.clip(min=1e-300) / prior)
        return float(np.log(size + 1e-9) + penalty * divergence)

    # The descent can miss a single member that is nearly exact.
    weights = min([*_descent(errors, prior, point, penalty), *np.eye(len(prior))], key=cost)
    weights = np.where(weights < _MIN_WEIGHT, 0, weights)
    return np.asarray(weights / weights.sum())


def _descent(errors: Floats, prior: Floats, point: Point, penalty: float) -> Iterator[Floats]:
    """Mirror descent, on the logarithm of the loss."""
    weights, logits = prior, np.zeros_like(prior)
    for step in range(_ITERATIONS):
        yield weights
        combined = _combined(weights, errors)
        grad_output = np.sign(combined) if point == "median" else combined
        if (loss := (grad_output * combined).sum()) == 0:
            return
        grad = np.einsum("me,e->m", errors, grad_output) / loss
        logits -= (grad - grad @ weights + penalty * logits).clip(-0.5, 0.5) * 8 / np.sqrt(step + 4)
        weights = prior * np.exp(logits - logits.max())
        weights /= weights.sum()


def _combined(weights: Floats, errors: Floats) -> Floats:
    return np.asarray(np.einsum("m,me->e", weights, errors))

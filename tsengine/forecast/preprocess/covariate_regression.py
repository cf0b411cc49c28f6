"""Removes the effect of known inputs (exogenous variables), by a regression for each row."""

from dataclasses import replace

import numpy as np

from tsengine.data.arrays import Bools, Floats
from tsengine.forecast.preprocess.context import Context


def without_effects(context: Context, known: int, context_length: int) -> Context:
    """Subtracts the effect of the first `known` inputs, fitted on `context_length` values.

    Intermittent rows keep their zeros, and leave their inputs to the networks.
    """
    recent = context.last(context_length)
    slopes = np.where(recent.intermittent[:, None], 0, _slopes(recent, known))
    inputs, width = context.inputs[..., :known].astype(float), context.width
    effects = ((inputs - inputs[:, width - 1 : width]) * slopes[:, None]).sum(axis=2)
    rest = replace(context, values=context.values - effects[:, :width], effects=effects[:, width:])
    return rest.padded(context.lengths)


def _slopes(context: Context, known: int) -> Floats:
    """[R, known]. Changes are regressed on changes, so that a trend or a season is not taken for
    an effect, and each slope is shrunk by the share of it that noise would explain."""
    inputs = context.inputs[..., :known].astype(float).swapaxes(1, 2)  # [R, known, L + h]
    lag = context.lag if context.lag < context.width else 1
    pairs = context.observed[:, lag:] & context.observed[:, :-lag]
    y = (context.values[:, lag:] - context.values[:, :-lag])[:, None]
    x = inputs[..., lag : context.width] - inputs[..., : context.width - lag]
    counts = pairs.sum(axis=1)[:, None]
    x, y = (_centered(part, pairs[:, None]) for part in (x, y))

    gram = np.stack([(x * x[:, k : k + 1]).sum(axis=2) for k in range(known)], axis=1)
    inverse = np.linalg.inv(gram + np.eye(known) * (0.01 + 1e-4 * gram))
    slopes = (inverse * (x * y).sum(axis=2)[:, None]).sum(axis=2)
    sse = ((y[:, 0] - (slopes[..., None] * x).sum(axis=1)) ** 2).sum(axis=1, keepdims=True)
    # Neighbouring changes share a value, which about doubles a slope's variance.
    variances = 2 * sse / (counts - known - 1).clip(min=1) * inverse.diagonal(0, 1, 2)
    shrinkage = 1 - variances / np.maximum(slopes**2, 1e-300).clip(min=variances)
    return np.asarray(slopes * np.where(counts > known + 2, shrinkage, 0))


def _centered(changes: Floats, counted: Bools) -> Floats:
    counts = counted.sum(axis=2, keepdims=True).clip(min=1)
    mean = (changes * counted).sum(axis=2, keepdims=True) / counts
    return np.asarray((changes - mean) * counted)

"""What a version 1 file implies, where later ones say it."""

from tsengine.forecast.decomposition.decomposition import Decomposition
from tsengine.forecast.decomposition.regression import Regression, Term
from tsengine.forecast.preprocess.features import MAX_Z_SCORE, Features
from tsengine.forecast.window_lengths import Periods


def implied_decomposition(features: Features, periods: Periods) -> Decomposition:
    """An additive regression with no shared slopes, and none for intermittent series."""
    terms = [
        Term(deviation, mean - MAX_Z_SCORE * deviation, mean + MAX_Z_SCORE * deviation)
        for mean, deviation in features.inputs
    ]
    regression = Regression(terms, periods.lag, ridge=0.01) if terms and not features.raw else None
    return Decomposition(regression=regression, signed_regression=regression)

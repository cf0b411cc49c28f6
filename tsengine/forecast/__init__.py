"""From a table to forecasts: ensembles, intervals, backtests and their scores.

`history` cuts a `context` for each origin. `recipes` names the `members`, `lessons` trains them,
`tails` tries them, `weighting` and `calibration` learn from their errors, and `fitting` puts these
in order. The result is a `model`, whose `results` the `forecaster` turns into frames.
"""

from tsengine.forecast.evaluation.backtest import Backtest
from tsengine.forecast.forecaster import Forecaster

__all__ = ["Backtest", "Forecaster"]

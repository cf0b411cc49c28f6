"""From a panel to forecasts, prediction intervals and backtests.

`fitting` makes a `FittedModel`: it takes the members that a preset in `models` lists, validates
them on a holdout, and sets the `ensemble` weights and the `intervals` from their errors.
`prediction` turns the model into result columns. `Forecaster` and jobs both call these two.

A row of an [R, ...] array here is one series at one forecast origin.
"""

from tsengine.forecast.comparison import compare
from tsengine.forecast.evaluation.backtest import Backtest
from tsengine.forecast.forecaster import Forecaster

__all__ = ["Backtest", "Forecaster", "compare"]

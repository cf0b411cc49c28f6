"""From a table to forecasts: ensembles, intervals, backtests and their scores."""

from tsengine.forecast.backtests import Backtest
from tsengine.forecast.forecaster import Forecaster

__all__ = ["Backtest", "Forecaster"]

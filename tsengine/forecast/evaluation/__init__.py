"""Backtests (time series cross-validation) and their scores."""

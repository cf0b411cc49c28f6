"""Backtests, their scores, and plots."""

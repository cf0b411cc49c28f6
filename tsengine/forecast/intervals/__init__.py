"""Conformal prediction intervals and sample paths."""

"""Frequencies, the time grid, and inferring it from timestamps."""

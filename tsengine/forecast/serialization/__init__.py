"""Saving and loading a fitted forecaster."""

"""Combining members, with weights chosen on a holdout."""

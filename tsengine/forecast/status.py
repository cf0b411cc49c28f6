"""The status of a forecast: whether the model made it, or a fallback did."""

from enum import IntEnum

import numpy as np


class Status(IntEnum):
    OK = 0
    CONSTANT = 1  # the recent values are constant, and that value is the forecast
    GUARDED = 2  # a member diverged, and the baseline replaced that member
    SHORT = 3  # too few values, so the baseline is used
    UNSEEN = 4  # no network was fitted for the series, so the baseline is used
    EMPTY = 5  # no values, so the forecast is NaN


STATUS_NAMES = np.array([status.name.lower() for status in Status], object)

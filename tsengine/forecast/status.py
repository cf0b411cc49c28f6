"""The status of a forecast: whether the model made it, or a fallback did."""

from enum import IntEnum

import numpy as np


class Status(IntEnum):
    OK = 0
    CONSTANT = 1  # the recent values are constant, and that value is the forecast
    FLOORED = 2  # the forecast would have been clearly negative, and is zero
    EXTRAPOLATED = 3  # an input is far from the values whose effect is known
    GUARDED = 4  # a member diverged, and the baseline replaced that member
    SHORT = 5  # too few values, so the baseline is used
    UNSEEN = 6  # no network was fitted for the series, so the baseline is used
    EMPTY = 7  # no values, so the forecast is NaN


STATUS_NAMES = np.array([status.name.lower() for status in Status], object)

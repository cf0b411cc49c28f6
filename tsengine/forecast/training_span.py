"""What a model has seen, so that no forecast that is scored or calibrated starts inside it."""

import re

import numpy as np

from tsengine.data import Grid, Panel
from tsengine.data.infer.schema import position_of
from tsengine.forecast.settings import NEVER, ForecasterSettings

BEFORE_ALL, AFTER_ALL = -(2**62), 2**62  # positions on any grid
_MAX_SERIES = 1000


def stated_end(settings: ForecasterSettings, grid: Grid) -> int:
    """The position after the user's `trained_until`. A date alone includes all of that day."""
    if (time := settings.trained_until) in (None, NEVER):
        return BEFORE_ALL
    if re.fullmatch(r"\d{4}-\d\d-\d\d", str(time)):
        time = f"{time} 23:59:59"
    return position_of("trained_until", time, grid) + 1


def training_end(panel: Panel, settings: ForecasterSettings) -> int:
    """The position after the last value that a fit on `panel` has seen."""
    return int(panel.ends[panel.lengths > 0].max(initial=stated_end(settings, panel.grid)))


def series_ends(panel: Panel) -> dict[str, int]:
    """The position after each of some series, by a hash of its id."""
    rows = np.flatnonzero(panel.lengths > 0)
    rows = rows[np.argsort(panel.seeds[rows], kind="stable")[:_MAX_SERIES]]
    return dict(zip(map(str, panel.seeds[rows]), panel.ends[rows].tolist(), strict=True))

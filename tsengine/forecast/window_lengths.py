"""The lengths that all members of a model share: horizon, season, window and context length."""

import math

import msgspec

from tsengine.data import Grid
from tsengine.forecast.settings import ForecasterSettings

MAX_DEFAULT_WINDOW = 768
_DAILY_SEASONS = (24, 48, 96)  # a day of hours or minutes, where the week matters too


class Periods(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The lengths, in time steps, that all members share."""

    h: int
    season: int
    lag: int  # of the naive baseline: the season if the series are seasonal, or else 1
    context_length: int = msgspec.field(name="reach")  # how much history a forecast reads


def steps_per_week(grid: Grid, season: int) -> int | None:
    """Without dates, a season of 24, 48 or 96 steps is taken for a day."""
    undated_day = season in _DAILY_SEASONS and not grid.season
    return grid.steps_per_week or (7 * season if undated_day else None)


def choose_window(settings: ForecasterSettings, season: int, length: int) -> int:
    """Unless it is set: whole seasons that span two horizons, for series of this `length`."""
    if settings.window:
        return settings.window
    if settings.per_series:
        wanted = max(season, 7)
    elif season in _DAILY_SEASONS and length >= 3 * 7 * season:
        wanted = 7 * season
    else:
        wanted = max(2 * settings.h, 12, season * (3 if season <= 24 else 1))
    return max(4, min(math.ceil(wanted / season) * season, length, MAX_DEFAULT_WINDOW))


def context_length(settings: ForecasterSettings, season: int, window: int, inputs: int) -> int:
    """Enough history for the longest window, for a row's statistics, and to see a rare input."""
    classical = settings.model == "auto" or (settings.is_baseline and "naive" not in settings.model)
    least = 400 if inputs else 100 if classical else 64
    if not classical:
        return max(window, 3 * season, least)
    seasons = min(8 * season, max(3 * season, 1000))
    return max(2 * window, seasons, min(6 * settings.h, 1000), least)

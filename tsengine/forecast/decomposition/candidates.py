"""The cycles that a model may have: by its frequency, by request, and by autocorrelation."""

from msgspec.structs import replace

from tsengine.data.arrays import Ints
from tsengine.forecast.decomposition.cycles import Cycle
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.preprocess.pipeline import Pipeline
from tsengine.forecast.preprocess.seasonality import detect_season
from tsengine.forecast.window_lengths import steps_per_week

_WEEKS_IN_YEAR = 365.2425 / 7
_DETECTION_SERIES, _DETECTION_LENGTH = 200, 1000


#: Cycles that are taken or left together.
Candidate = tuple[Cycle, ...]


def candidate_cycles(
    model: Pipeline, history: History, series: Ints, longest: int
) -> list[list[Candidate]]:
    """Groups of candidates that may explain the same thing. Those seen most often come first."""
    settings, periods = model.settings, model.periods
    automatic = settings.calendar is not False
    week = steps_per_week(model.grid, periods.season) or 0
    year, near = week * _WEEKS_IN_YEAR, 5 * week if week > 1 else 9
    short = [Cycle("", "steps", length, length) for length in settings.seasons[1:]]
    if automatic and week > periods.season > 1 and week not in settings.seasons:
        short.append(Cycle("week", "steps", week, week))
    if automatic and 1 < week <= 7:
        short.append(Cycle("month", "month_start", year / 12, near))
        short.append(Cycle("month", "month_end", year / 12, near))
    if automatic:
        rows = history.sample(series, _DETECTION_SERIES)
        context = history.context(rows, history.panel.ends[rows], min(longest, _DETECTION_LENGTH))
        found, known = detect_season(context, periods.lag), [year, *(one.period for one in short)]
        if periods.season % found and all(abs(period - found) > 1.5 for period in known):
            short.append(Cycle("", "steps", found, found))

    groups: list[list[Candidate]] = [[(cycle,) for cycle in short]]
    if settings.holidays and 0 < week <= 7:
        groups.append([(Cycle("holidays", "holiday", year, near, repeats=1),)])
    if automatic and 0 < week <= 7:
        by_date = Cycle("year", "date" if week > 1 else "steps", year, round(year), repeats=1)
        groups.append([(replace(by_date, narrow=max(week, 3)), by_date), (by_date,)])
        groups.append([(Cycle("year", "steps", 52 * week, near, repeats=1),)])  # on a fixed weekday
    if automatic and model.grid.unit == "month" and periods.season == 12 and longest < 24:
        groups.append([(Cycle("year", "steps", 12, near, repeats=1),)])  # too soon for a season
    return [
        [one for one in group if longest + periods.h > one[0].repeats * one[0].period]
        for group in groups
    ]

"""From a panel to a model: members are tried on each series' tail, then trained on all of it."""

from dataclasses import replace

import numpy as np

from tsengine.data import Panel
from tsengine.data.arrays import Ints
from tsengine.engine import Network, stack
from tsengine.forecast.ensemble import holdout
from tsengine.forecast.ensemble.ensemble import Ensemble
from tsengine.forecast.ensemble.weights import choose_weights
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.models import recipes
from tsengine.forecast.models.members import Member, Neural, Periods
from tsengine.forecast.models.training import recent_values, train_members
from tsengine.forecast.preprocess import seasonality
from tsengine.forecast.preprocess.features import Features
from tsengine.forecast.preprocess.history import History
from tsengine.forecast.settings import ForecasterSettings
from tsengine.progress import ProgressCallback, subtask

# More series or values than these would teach a small shared network nothing more.
_MOST_SERIES = 10_000
_MOST_VALUES = 4_000_000
_MOST_TRIED_ALONE = 2000  # series whose own models are tried on their tails


def fit(
    panel: Panel, settings: ForecasterSettings, given: Network | None, progress: ProgressCallback
) -> FittedModel:
    panel = _to_last_values(panel)
    history = History(panel)
    usable = np.flatnonzero(history.lengths(np.arange(len(panel)), panel.ends) > 0)
    sample = _sample(panel, usable, _MOST_SERIES)
    season, lag = seasonality.settle(history, sample, settings.season_length, settings.h)
    length = int(np.median(history.lengths(sample, panel.ends[sample]))) if len(sample) else 0
    window = given.window if given else recipes.usual_window(settings, season, length)
    reach = recipes.reach_for(settings, season, window, len(panel.table.inputs))
    periods = Periods(settings.h, season, lag, reach)
    as_given = given is not None and not given.untrained
    features = Features.of(panel, settings.calendar, raw=as_given)
    table = replace(panel.table, as_of=None)
    model = FittedModel(settings, table, panel.grid, periods, features, window * as_given, [])

    history, series = History(panel, lag), usable if settings.per_series else sample
    sound, sparse = model.learnable(history, series, panel.ends[series])
    case = recipes.DataProfile(settings, periods, window, False, 0, features.count, given)
    if not sound.any() and (as_given or not settings.learns):
        return replace(model, ensembles=[_without_data(case)])
    kinds = np.unique(sparse[sound]).tolist()
    ensembles = [
        _ensemble(
            model,
            history,
            series[sound & (sparse == kind)],
            replace(case, sparse=kind),
            subtask(progress, turn, 1, len(kinds)),
        )
        for turn, kind in enumerate(kinds)
    ]
    return replace(model, ensembles=ensembles)


def extend(model: FittedModel, panel: Panel, progress: ProgressCallback) -> FittedModel:
    """A per-series model with networks for the panel's series that have none yet.

    All that is pooled stays, so a series gets the same networks whatever panel it comes in.
    """
    panel = _to_last_values(panel)
    history, new = History(panel, model.periods.lag), np.ones(len(panel), bool)
    for ensemble in model.ensembles:
        new &= ensemble.places_of(panel) < 0
    series = np.flatnonzero(new)
    sound, sparse = model.learnable(history, series, panel.ends[series])
    ensembles = []
    for turn, old in enumerate(model.ensembles):
        chosen = series[sound & model.suits(old, sparse)]
        if len(chosen):
            listener = subtask(progress, turn, 1, len(model.ensembles))
            members = train_members(
                old.members, model, history, chosen, panel.ends[chosen], listener
            )
            if old.labels:
                members = [_joined(*pair) for pair in zip(old.members, members, strict=True)]
            old = replace(old, members=members, labels=[*(old.labels or []), *panel.labels[chosen]])
        ensembles.append(old)
    return replace(model, ensembles=ensembles)


def _to_last_values(panel: Panel) -> Panel:
    stale = History(panel).staleness(np.arange(len(panel)), panel.ends)
    return panel.until(panel.ends - stale) if stale.any() else panel


def _joined(old: Member, new: Member) -> Member:
    if isinstance(old, Neural) and isinstance(new, Neural) and old.network and new.network:
        return replace(old, network=stack([old.network, new.network]))
    return old


def _sample(panel: Panel, series: Ints, most: int) -> Ints:
    """By a hash of their ids, so that the order of the ids does not bias it."""
    if len(series) <= most:
        return series
    return np.sort(series[np.argsort(panel.seeds[series], kind="stable")[:most]])


def _without_data(case: recipes.DataProfile) -> Ensemble:
    """A baseline, or a trained network, serves even where there is nothing to learn from."""
    member = recipes.candidates(case)[0][0]
    member = replace(member, effort=None) if isinstance(member, Neural) else member
    return Ensemble([member], [1.0], False, case.point, Calibration.none(case.periods.h))


def _ensemble(
    model: FittedModel,
    history: History,
    series: Ints,
    case: recipes.DataProfile,
    progress: ProgressCallback,
) -> Ensemble:
    panel, h, per_series = history.panel, model.periods.h, model.settings.per_series
    affordable = max(1, _MOST_VALUES // ((2 * case.window + 10 * h) * (1 + case.inputs)))
    sample = _sample(
        panel, series, min(affordable, _MOST_TRIED_ALONE if per_series else len(series))
    )
    recent = np.minimum(
        history.lengths(sample, panel.ends[sample]), recent_values(model, len(sample))
    )
    case = replace(case, examples=int(np.median(recent) if per_series else recent.sum()))
    members, prior = zip(*recipes.candidates(case), strict=True)

    chosen = series if per_series else sample
    work = len(sample), 2 * len(chosen)
    trial = holdout.try_out(
        list(members), model, history, sample, case.sparse, subtask(progress, 0, work[0], sum(work))
    )
    weights = choose_weights(trial.errors, np.array(prior), case.point, trial.horizons.sum())
    calibration = trial.calibration(weights, panel.labels[sample], symmetric=not case.sparse)

    kept = [member for member, weight in zip(members, weights, strict=True) if weight]
    kept = train_members(
        kept, model, history, chosen, panel.ends[chosen], subtask(progress, *work, sum(work))
    )
    labels = panel.labels[chosen].tolist() if per_series else None
    return Ensemble(
        kept, weights[weights > 0].tolist(), case.sparse, case.point, calibration, labels
    )

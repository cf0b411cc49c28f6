"""From a panel to a model: members are validated on a holdout, then trained on all the data."""

from dataclasses import replace

import numpy as np
import torch

from tsengine.data import Panel, Table
from tsengine.data.arrays import Ints
from tsengine.engine import Network, stack
from tsengine.errors import InputError, option
from tsengine.forecast.ensemble import holdout
from tsengine.forecast.ensemble.ensemble import Ensemble
from tsengine.forecast.ensemble.weights import choose_weights
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.models import presets
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.models.training import train_members, training_length
from tsengine.forecast.models.user_network import check_network
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.preprocess.events import Events
from tsengine.forecast.preprocess.features import Features
from tsengine.forecast.preprocess.seasonality import find_season
from tsengine.forecast.settings import ForecasterSettings
from tsengine.forecast.training_span import series_ends, training_end
from tsengine.forecast.window_lengths import Periods, choose_window, context_length
from tsengine.progress import ProgressCallback, silent, subtask

# A small global network gains nothing from more series or values than these.
_MAX_SERIES = 10_000
_MAX_VALUES = 4_000_000
_MAX_VALIDATED_PER_SERIES = 2000  # series whose own networks are validated on the holdout


def check_columns(settings: ForecasterSettings, table: Table, network: Network | None) -> None:
    """Raises unless the model can be fitted on the table's columns."""
    if network is not None:
        check_network(network, settings, table)
    elif settings.is_baseline and (table.inputs or table.static):
        model = option("model", settings.model)
        raise InputError(f"{option('inputs')} and {option('static')} do not apply to {model}")


def fit(
    panel: Panel,
    settings: ForecasterSettings,
    network: Network | None,
    device: torch.device,
    progress: ProgressCallback,
) -> FittedModel:
    """`network` is the user's own, if the settings name no model."""
    Events.of(settings).check_grid(panel.grid)
    panel = _without_trailing_gaps(panel)
    history = History(panel)
    nonempty = np.flatnonzero(history.lengths(np.arange(len(panel)), panel.ends) > 0)
    sample = _sample(panel, nonempty, _MAX_SERIES)
    season, lag = find_season(history, sample, min(settings.seasons, default=None), settings.h)
    length = int(np.median(history.lengths(sample, panel.ends[sample]))) if len(sample) else 0
    window = network.window if network else choose_window(settings, season, length)
    context = context_length(settings, season, window, len(panel.table.inputs))
    periods = Periods(settings.h, season, lag, context)
    pretrained = network is not None and not network.untrained
    features = Features.of(panel, bool(settings.calendar), raw=pretrained)
    table = replace(panel.table, as_of=None)
    model = FittedModel(settings, table, panel.grid, periods, features, window * pretrained, [])
    model = replace(
        model, trained_until=training_end(panel, settings), series_ends=series_ends(panel)
    )

    history, series = History(panel, lag), nonempty if settings.per_series else sample
    usable, intermittent = model.classify(history, series, panel.ends[series])
    profile = presets.DataProfile(settings, periods, window, features.count, network, device=device)
    if not usable.any() and (pretrained or settings.is_baseline):  # these need no training data
        [(member, _)] = presets.candidates(profile)
        member = replace(member, train_config=None) if isinstance(member, NeuralMember) else member
        no_errors = Calibration.none(settings.h)
        model.ensembles.append(Ensemble([member], [1.0], False, profile.point, no_errors))
    kinds = np.unique(intermittent[usable]).tolist()
    for number, kind in enumerate(kinds):
        chosen = series[usable & (intermittent == kind)]
        task = subtask(progress, number, 1, len(kinds))
        ensemble = _fit_ensemble(model, history, chosen, replace(profile, intermittent=kind), task)
        model.ensembles.append(ensemble)
    return model


def fit_new_series(model: FittedModel, panel: Panel) -> FittedModel:
    """A per-series model, with networks added for the panel's series that have none.

    Ensemble weights and calibration stay, so a series gets the same networks in any panel.
    """
    panel = _without_trailing_gaps(panel)
    history, new = History(panel, model.periods.lag), np.ones(len(panel), bool)
    for ensemble in model.ensembles:
        new &= ensemble.label_index(panel) < 0
    series = np.flatnonzero(new)
    usable, intermittent = model.classify(history, series, panel.ends[series])
    ensembles = list(model.ensembles)
    for number, old in enumerate(model.ensembles):
        if len(chosen := series[usable & model.routed_to(old, intermittent)]):
            trained = train_members(old.members, model, history, chosen, panel.ends[chosen], silent)
            networks = [member.network for member in trained if isinstance(member, NeuralMember)]
            if old.labels:
                pairs = zip(old.neural_members, networks, strict=True)
                networks = [stack([member.network, network]) for member, network in pairs]
            labels = [*(old.labels or []), *panel.labels[chosen]]
            ensembles[number] = old.with_networks(networks, labels)
    return replace(model, ensembles=ensembles)


def _without_trailing_gaps(panel: Panel) -> Panel:
    gaps = History(panel).trailing_gaps(np.arange(len(panel)), panel.ends)
    return panel.until(panel.ends - gaps) if gaps.any() else panel


def _sample(panel: Panel, series: Ints, size: int) -> Ints:
    """At most `size` of `series`, by a hash of their ids, so that their order adds no bias."""
    if len(series) <= size:
        return series
    return np.sort(series[np.argsort(panel.seeds[series], kind="stable")[:size]])


def _fit_ensemble(
    model: FittedModel,
    history: History,
    series: Ints,
    profile: presets.DataProfile,
    progress: ProgressCallback,
) -> Ensemble:
    panel, h, per_series = history.panel, model.periods.h, model.settings.per_series
    size = max(1, _MAX_VALUES // ((2 * profile.window + 10 * h) * (1 + profile.inputs)))
    sample = _sample(panel, series, min(size, _MAX_VALIDATED_PER_SERIES) if per_series else size)
    lengths = history.lengths(sample, panel.ends[sample])
    lengths = np.minimum(lengths, training_length(model, len(sample)))
    profile = replace(profile, examples=int(np.median(lengths) if per_series else lengths.sum()))
    members, prior = zip(*presets.candidates(profile), strict=True)

    chosen, intermittent = series if per_series else sample, profile.intermittent
    work = len(sample), 2 * len(chosen)  # of validation, and of the final training
    task = subtask(progress, 0, work[0], sum(work))
    result = holdout.validate(members, model, history, sample, intermittent, task)
    weights = choose_weights(result.errors, np.array(prior), profile.point, result.horizons.sum())
    calibration = result.calibration(weights, panel.labels[sample], symmetric=not intermittent)

    kept = [member for member, weight in zip(members, weights, strict=True) if weight]
    task = subtask(progress, *work, sum(work))
    kept = train_members(kept, model, history, chosen, panel.ends[chosen], task)
    labels = panel.labels[chosen].tolist() if per_series else None
    nonzero = weights[weights > 0].tolist()
    return Ensemble(kept, nonzero, intermittent, profile.point, calibration, labels)

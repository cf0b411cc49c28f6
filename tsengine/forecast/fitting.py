"""From a panel to a model: its season, decomposition, and an ensemble for each kind of series."""

from dataclasses import replace

import numpy as np
import torch

from tsengine.data import Panel, Table
from tsengine.data.arrays import Ints
from tsengine.engine import Network, stack
from tsengine.errors import InputError, option
from tsengine.forecast.decomposition.selection import choose_decomposition
from tsengine.forecast.ensemble.ensemble import Ensemble
from tsengine.forecast.ensemble.fitting import fit_ensemble
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.models import presets
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.models.tabular_features import typical_sale
from tsengine.forecast.models.training import TrainingSet, train_members
from tsengine.forecast.models.user_network import check_network
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.preprocess.events import Events
from tsengine.forecast.preprocess.features import Features
from tsengine.forecast.preprocess.seasonality import find_season
from tsengine.forecast.settings import ForecasterSettings
from tsengine.forecast.status import Status
from tsengine.forecast.training_span import series_ends, training_end
from tsengine.forecast.window_lengths import Periods, choose_window, context_length
from tsengine.progress import ProgressCallback, silent, subtask

_MAX_SERIES = 10_000  # a small global network gains nothing from more


def check_columns(settings: ForecasterSettings, table: Table, network: Network | None) -> None:
    """Raises unless the model can be fitted on the table's columns."""
    if network is not None:
        check_network(network, settings, table)
    elif settings.is_baseline and (table.input_cols or table.static):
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
    sample = history.sample(nonempty, _MAX_SERIES)
    model, window = _empty_model(history, sample, settings, network)
    periods = model.periods

    history, series = History(panel, periods.lag), nonempty if settings.per_series else sample
    sale_size = typical_sale(history.context(sample, panel.ends[sample], periods.context_length))
    model = replace(model, sale_size=sale_size)
    if len(sample) and not model.uses_raw_values:
        model = replace(model, decomposition=choose_decomposition(model, history, sample))
    status, intermittent = model.classify(history, series, panel.ends[series])
    usable = status == Status.OK
    profile = presets.DataProfile(
        settings, periods, window, model.features.count, network, device=device
    )
    if not usable.any() and model.uses_raw_values:  # these need no training data
        [(member, _)] = presets.candidates(profile)
        member = replace(member, train_config=None) if isinstance(member, NeuralMember) else member
        no_errors = Calibration.none(settings.h)
        model.ensembles.append(Ensemble([member], [1.0], False, profile.point, no_errors))
    kinds = np.unique(intermittent[usable]).tolist()
    if model.is_tabular:  # series that have sold nothing of late show how rare a sale can be
        usable |= (status == Status.CONSTANT) & intermittent
    for number, kind in enumerate(kinds):
        chosen = series[usable & (intermittent == kind)]
        task = subtask(progress, number, 1, len(kinds))
        ensemble = fit_ensemble(model, history, chosen, replace(profile, intermittent=kind), task)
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
    status, intermittent = model.classify(history, series, panel.ends[series])
    ensembles = list(model.ensembles)
    for number, old in enumerate(model.ensembles):
        if len(chosen := series[(status == Status.OK) & model.routed_to(old, intermittent)]):
            data = TrainingSet(model, history, chosen, panel.ends[chosen])
            trained = train_members(old.members, data, silent)
            networks = [member.network for member in trained if isinstance(member, NeuralMember)]
            if old.labels:
                pairs = zip(old.neural_members, networks, strict=True)
                networks = [stack([member.network, network]) for member, network in pairs]
            labels = [*(old.labels or []), *panel.labels[chosen]]
            ensembles[number] = old.with_networks(networks, labels)
    return replace(model, ensembles=ensembles)


def _empty_model(
    history: History, sample: Ints, settings: ForecasterSettings, network: Network | None
) -> tuple[FittedModel, int]:
    """A model with no decomposition or ensemble yet, and its networks' window."""
    panel, events = history.panel, Events.of(settings)
    season, lag = find_season(history, sample, min(settings.seasons, default=None), settings.h)
    pretrained = network is not None and not network.untrained
    decomposed = settings.calendar is not False and not (pretrained or settings.is_baseline)
    if decomposed and panel.grid.steps_per_week == 1 and not settings.seasons:
        lag = 1  # the decomposition takes the year
    length = int(np.median(history.lengths(sample, panel.ends[sample]))) if len(sample) else 0
    window = network.window if network else choose_window(settings, season, length)
    features = Features.of(panel, events, bool(settings.calendar), raw=pretrained)
    context = context_length(settings, season, window, len(features.inputs))
    periods, table = Periods(settings.h, season, lag, context), replace(panel.table, as_of=None)
    span = training_end(panel, settings), series_ends(panel)
    model = FittedModel(
        settings, table, panel.grid, periods, features, window * pretrained, [], *span
    )
    return model, window


def _without_trailing_gaps(panel: Panel) -> Panel:
    gaps = History(panel).trailing_gaps(np.arange(len(panel)), panel.ends)
    return panel.until(panel.ends - gaps) if gaps.any() else panel

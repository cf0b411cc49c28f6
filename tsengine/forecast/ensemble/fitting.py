"""Fits one ensemble: its members are validated on a holdout, then trained on all the data."""

from dataclasses import replace

import numpy as np

from tsengine.data.arrays import Ints
from tsengine.forecast.ensemble import holdout
from tsengine.forecast.ensemble.ensemble import Ensemble
from tsengine.forecast.ensemble.weights import choose_weights
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.models import presets
from tsengine.forecast.models.tabular import TabularMember
from tsengine.forecast.models.training import TrainingSet, train_members, training_length
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.status import Status
from tsengine.progress import ProgressCallback, subtask

_MAX_VALUES = 4_000_000  # a small global network gains nothing from more
_MAX_VALIDATED_PER_SERIES = 2000  # series whose own networks are validated on the holdout
_TARGETS_PER_INPUT = 100  # with fewer, a quantile network learns its examples by heart


def fit_ensemble(
    model: FittedModel,
    history: History,
    series: Ints,
    profile: presets.DataProfile,
    progress: ProgressCallback,
) -> Ensemble:
    panel, per_series, intermittent = history.panel, model.settings.per_series, profile.intermittent
    values_per_series = (2 * profile.window + 10 * model.periods.h) * (1 + profile.inputs)
    size = max(1, _MAX_VALUES // values_per_series)
    sample = history.sample(series, min(size, _MAX_VALIDATED_PER_SERIES) if per_series else size)
    data = TrainingSet(model, history, sample, panel.ends[sample])
    lengths = np.minimum(history.lengths(sample, data.ends), training_length(model, len(sample)))
    profile = replace(profile, examples=int(np.median(lengths) if per_series else lengths.sum()))
    if model.is_tabular and profile.examples >= presets.MIN_EXAMPLES:
        data = data.with_examples(intermittent)
    if data.examples:
        targets = len(np.unique(data.examples.slots))
        profile = replace(profile, layout=data.layout, targets=targets)
    candidates = presets.candidates(profile)
    members = [data.tuned(one) if isinstance(one, TabularMember) else one for one, _ in candidates]
    quantiles = presets.tabular_member(profile, "quantiles")
    quantiles = quantiles and data.tuned(quantiles)

    series = series if per_series else sample
    work = len(sample), 2 * len(series)  # of validation, and of the final training
    task = subtask(progress, 0, work[0], sum(work))
    result = holdout.validate(
        members, quantiles, data, intermittent, model.first_valid_origin, task
    )
    prior = np.array([weight for _, weight in candidates])
    weights = choose_weights(result.errors, prior, profile.point, result.horizons.sum())
    crowding = _TARGETS_PER_INPUT * len(model.features.inputs) / max(1, profile.targets)
    trust = float(np.clip(2 - crowding, 0, 1))
    calibration = result.calibration(weights, panel.labels[sample], not intermittent, trust)

    if intermittent and model.is_tabular:  # quiet series teach the window networks nothing
        selling = model.classify(history, series, panel.ends[series])[0] == Status.OK
        series = series[selling] if selling.any() else series
    data = replace(data, series=series, ends=panel.ends[series])
    kept = [member for member, weight in zip(members, weights, strict=True) if weight]
    kept = train_members(kept, data, subtask(progress, *work, sum(work)))
    labels = panel.labels[series].tolist() if per_series else None
    nonzero, quantiles = weights[weights > 0].tolist(), quantiles and data.trained(quantiles)
    spread = quantiles, not model.uses_raw_values
    return Ensemble(kept, nonzero, intermittent, profile.point, calibration, labels, *spread)

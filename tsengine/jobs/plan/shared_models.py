"""The models that all shards share, fitted once on the sample."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tsengine.data import Panel
from tsengine.data.arrays import Ints
from tsengine.engine import Network
from tsengine.errors import InputError, option
from tsengine.forecast import fitting
from tsengine.forecast.evaluation.backtest import cohorts
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.models.members import Neural, TrainConfig
from tsengine.forecast.preprocess.history import History
from tsengine.jobs.plan.model_source import ModelSource
from tsengine.jobs.request import JobRequest
from tsengine.progress import ProgressCallback, subtask


@dataclass(frozen=True)
class Cohort:
    """The series that a model is meant for. A backtest's has seen nothing from `time` on."""

    time: int = -(2**62)
    ends: list[int] = field(default_factory=list)


def fit_shared_models(
    choice: ModelSource, sample: Panel, request: JobRequest, progress: ProgressCallback
) -> Iterator[tuple[Cohort, FittedModel]]:
    """In the order of their times."""
    views = [(Cohort(), sample)]
    if request.n_windows:
        back = request.steps_back(choice.settings.h)
        views = [(Cohort(), sample.until(sample.starts))]  # for an earlier cutoff than the sample's
        for cohort in _cohorts_of(sample, back):
            views.append((cohort, sample.until(np.minimum(sample.ends - back[0], cohort.time))))
    for number, (cohort, seen) in enumerate(views):
        listener = subtask(progress, number, 1, len(views))
        if choice.network is None or choice.model_ids is None:
            yield cohort, fitting.fit(seen, choice.settings, choice.network, listener)
        else:
            model = fitting.fit(seen, choice.settings, choice.network[0], listener)
            yield cohort, _keyed(model, choice.network, choice.model_labels(sample.table.id_cols))


def origins_of(panel: Panel, back: Ints) -> tuple[Ints, Ints]:
    """The series and origin of each of a backtest's forecasts, by series and then by origin."""
    origins = panel.ends[:, None] - back
    series = np.broadcast_to(np.arange(len(panel))[:, None], origins.shape)
    usable = History(panel).lengths(series, origins) > 0
    return series[usable], origins[usable]


def turns(cohorts: list[Cohort], ends: Ints, first_origins: Ints) -> Ints:
    """The model for each series: the one meant for it, or else the latest that has not seen it."""
    chosen = np.searchsorted([cohort.time for cohort in cohorts], first_origins, side="right") - 1
    for number, cohort in enumerate(cohorts):
        chosen[np.isin(ends, cohort.ends) & (cohort.time <= first_origins)] = number
    return chosen


def _cohorts_of(sample: Panel, back: Ints) -> list[Cohort]:
    series, origins = origins_of(sample, back)
    if not len(series) or back[0] >= sample.lengths.max():
        raise InputError(
            f"the first cutoff would lie {back[0]:,} steps before the end, and the longest sampled"
            f" series has {sample.lengths.max():,}: lower {option('n_windows')},"
            f" {option('step_size')} or {option('h')}"
        )
    return [
        Cohort(int(origins[rows].min()), np.unique(sample.ends[series[rows]]).tolist())
        for rows in cohorts(np.arange(len(series)), series, origins)
    ]


def _keyed(model: FittedModel, fleet: Network, labels: list[str]) -> FittedModel:
    """With each of the fleet's models serving its own series, in place of the first for all."""
    [ensemble] = model.ensembles
    [member] = ensemble.members
    assert isinstance(member, Neural)
    member = replace(
        member, effort=TrainConfig(copies=1, steps=0, batch_size=0, lr=0), network=fleet
    )
    calibration = Calibration.none(model.periods.h)
    keyed = replace(ensemble, members=[member], calibration=calibration, labels=labels)
    return replace(model, ensembles=[keyed])

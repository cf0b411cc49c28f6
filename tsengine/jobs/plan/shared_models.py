"""The models that all shards share, fitted once on the sample."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import torch

from tsengine.data import Panel
from tsengine.data.infer.column_roles import find_column
from tsengine.data.infer.schema import TableSchema
from tsengine.data.panel_builder import PanelBuilder
from tsengine.data.parse.ids import labels_of, seeds_of
from tsengine.engine import Network
from tsengine.errors import InputError, option, prefixed
from tsengine.forecast import fitting, leakage
from tsengine.forecast.evaluation.cutoffs import Cohort, Cutoffs, find_cohorts
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.models.network_config import TrainConfig
from tsengine.forecast.models.user_network import check_skill
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.training_span import stated_end
from tsengine.jobs.plan.model_source import ModelSource
from tsengine.progress import ProgressCallback, subtask


def fit_shared_models(
    source: ModelSource,
    sample: Panel,
    request: ForecastRequest,
    device: torch.device,
    progress: ProgressCallback,
) -> Iterator[tuple[Cohort, FittedModel]]:
    """One model, or for a backtest one for each cohort, in order of time."""
    fits = [(Cohort(), sample)]
    if request.n_windows:
        cutoffs = Cutoffs.of(request, source.settings.h, stated_end(source.settings, sample.grid))
        with prefixed("in the job's sample of series"):
            series, origins = cutoffs.checked_rows(sample)
        fits = [(Cohort(), sample.until(sample.starts))]  # for a cutoff before all the sample's
        for cohort in find_cohorts(sample.ends[series], origins):
            fits.append((cohort, cohort.training_data(sample, cutoffs.first)))
    for number, (cohort, panel) in enumerate(fits):
        task = subtask(progress, number, 1, len(fits))
        model = fitting.fit(panel, source.settings, source.shared_network, device, task)
        if source.network is not None and source.model_ids is not None:
            model = _with_model_per_series(model, source.network, source.model_ids)
        check_skill(model, panel)
        leakage.check_as_of(model, sample.table)
        yield cohort, model


def check_history(model: FittedModel, sample: pa.Table, schema: TableSchema, h: int) -> None:
    """For a fitted model: whether the job's history ends inside its training."""
    leakage.check_as_of(model, schema.table)
    builder = PanelBuilder.of_grouped(sample, schema, h)
    seeds, valid = seeds_of(labels_of(builder.index.keys)), builder.index.valid
    leakage.warn_if_cut_off(model, schema.table, seeds[valid], builder.ends[valid])


def _with_model_per_series(model: FittedModel, network: Network, ids: pa.Table) -> FittedModel:
    """`model`, fitted with `network[0]`, changed to forecast series `ids[i]` by `network[i]`."""
    id_cols = model.table.id_cols
    if ids.column_names != [""] or len(id_cols) > 1:
        ids = ids.select([find_column(ids.column_names, name, "model_ids") for name in id_cols])
    labels = labels_of(ids).to_pylist()
    if None in labels or len(set(labels)) < len(labels):
        raise InputError(f"{option('model_ids')} must give each model an id, and each id only once")
    [ensemble] = model.ensembles
    one_copy = TrainConfig(copies=1, steps=0, batch_size=0, lr=0)
    member = replace(ensemble.neural_members[0], train_config=one_copy, network=network)
    calibration = Calibration.none(model.periods.h)
    ensemble = replace(ensemble, members=[member], calibration=calibration, labels=labels)
    return replace(model, ensembles=[ensemble])

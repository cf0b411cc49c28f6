"""Runs the shared models on a part of a shard: a forecast, or a backtest."""

import numpy as np
import torch

from tsengine.data import Panel
from tsengine.data.arrays import Floats
from tsengine.forecast.evaluation.cutoffs import Cohort, Cutoffs, assign_cohorts
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.fitting import fit_new_series
from tsengine.forecast.prediction import Predictions, Predictor
from tsengine.forecast.preprocess.history import History
from tsengine.jobs.request import JobRequest


def forecast(
    model: FittedModel, panel: Panel, future: Floats | None, request: JobRequest
) -> Predictions:
    return Predictor(model, panel, request, future, _device()).predict()


def backtest(
    models: list[FittedModel],
    cohorts: list[Cohort],
    panel: Panel,
    fits_new: bool,
    request: JobRequest,
) -> Predictions:
    """With a model for each cohort. The last column holds the actual values."""
    cutoffs = Cutoffs.of(request, h := models[0].periods.h)
    series, origins = cutoffs.rows(panel)
    result = Predictions.empty(series, origins, h, request)
    chosen = assign_cohorts(cohorts, panel.ends[series], origins[np.searchsorted(series, series)])
    for number in np.unique(chosen):
        rows, model = np.flatnonzero(chosen == number), models[number]
        if fits_new and model.ensembles:
            own = panel.take(np.unique(series[rows]))
            model = fit_new_series(model, cohorts[number].training_data(own, cutoffs.first))
        Predictor(model, panel, request, device=_device()).fill(result, rows)
    result.columns[str(panel.table.target_col)] = History(panel).actuals(series, origins, h)
    return result


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"

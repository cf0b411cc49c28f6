"""The models that all shards share, fitted once on the sample."""

from collections.abc import Iterator

from tsengine.data import Panel
from tsengine.errors import prefixed
from tsengine.forecast import fitting
from tsengine.forecast.evaluation.cutoffs import Cohort, Cutoffs, find_cohorts
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.models.user_network import with_model_per_series
from tsengine.jobs.plan.model_source import ModelSource
from tsengine.jobs.request import JobRequest
from tsengine.progress import ProgressCallback, subtask


def fit_shared_models(
    source: ModelSource, sample: Panel, request: JobRequest, progress: ProgressCallback
) -> Iterator[tuple[Cohort, FittedModel]]:
    """One model, or for a backtest one for each cohort, in order of time."""
    fits = [(Cohort(), sample)]
    if request.n_windows:
        cutoffs = Cutoffs.of(request, source.settings.h)
        with prefixed("in the job's sample of series"):
            series, origins = cutoffs.checked_rows(sample)
        fits = [(Cohort(), sample.until(sample.starts))]  # for a cutoff before all the sample's
        for cohort in find_cohorts(sample.ends[series], origins):
            fits.append((cohort, cohort.training_data(sample, cutoffs.first)))
    for number, (cohort, panel) in enumerate(fits):
        task = subtask(progress, number, 1, len(fits))
        model = fitting.fit(panel, source.settings, source.shared_network, task)
        if source.network is not None and source.model_ids is not None:
            labels = source.model_labels(sample.table.id_cols)
            model = with_model_per_series(model, source.network, labels)
        yield cohort, model

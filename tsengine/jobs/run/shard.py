"""The one function that every executor runs: from a span of rows to a shard's files."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from tsengine.data import Panel
from tsengine.data.arrays import Floats, Ints
from tsengine.data.parse.ids import labels_of
from tsengine.errors import InputError, option
from tsengine.forecast import fitting
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.prediction import Predictions
from tsengine.forecast.serialization import storage
from tsengine.jobs.future import future_of
from tsengine.jobs.input import joins
from tsengine.jobs.input.dataset import RowRange
from tsengine.jobs.output.folder import MODELS, STATUS, JobFolder
from tsengine.jobs.output.parquet import parquet_writer, write_parquet
from tsengine.jobs.output.tables import Output
from tsengine.jobs.plan.plan import Pooled
from tsengine.jobs.reading import Reading
from tsengine.jobs.request import JobRequest
from tsengine.jobs.run import forecasts, weights
from tsengine.jobs.run.memory import CHUNK_BYTES, MB
from tsengine.jobs.series import Series

Saver = Callable[[Iterable[pa.Table]], object]

_STEP = 48  # bytes for each step of a panel, with the temporaries that fill its gaps
_CELL = 24  # for each value of a result, until it is written
_SERIES = 400


@dataclass(frozen=True)
class Shards:
    """What all the shards of a job have in common."""

    folder: JobFolder
    reading: Reading
    request: JobRequest
    output: Output
    pooled: list[Pooled]
    fits_new: bool
    room: int  # bytes, for one series

    def files(self, number: int) -> list[Path]:
        kinds = [STATUS, *[MODELS] * self.request.save_models, ""]
        return [self.folder.part(number, kind) for kind in kinds]

    def is_done(self, number: int) -> bool:
        return all(path.exists() for path in self.files(number))

    def run(self, task: tuple[int, RowRange]) -> int:
        """Gives the number of series. Running it twice, even at once, does no harm."""
        number, span = task
        models = [_load(self.folder.model(n), one.sha256) for n, one in enumerate(self.pooled)]
        reading, h = self.reading, models[0].periods.h
        series = Series(span.read(reading.names, reading.coded), reading, h)
        starts = span.start + series.bounds[:-1]
        status, levels = np.zeros(len(series), np.int64), np.zeros(len(series))
        with self.output.writing(self.folder.part(number)) as results, self._saving(number) as save:
            for chosen in series.chunks(self._costs(series, models[-1]), CHUNK_BYTES):
                future = None
                if self.folder.future.exists():
                    chosen, future = future_of(series, chosen, starts, self.folder.future, h)
                if len(chosen):
                    panel = series.panel(chosen)
                    made = self._forecast(models, panel, starts[chosen], future, save)
                    results.write_table(self.output.forecast_table(panel, made))
                    status[chosen], levels[chosen] = made.worst(len(chosen))
            if series.faults.reasons and self.folder.weights.exists():
                save([self._weights(starts[~series.faults.sound()])])  # for a better day
            report = self.output.status_table(series, status, levels)
            write_parquet(self.folder.part(number, STATUS), report.schema, [report])
        return len(series)

    def _forecast(
        self,
        models: list[FittedModel],
        panel: Panel,
        starts: Ints,
        future: Floats | None,
        save: Saver,
    ) -> Predictions:
        if self.folder.weights.exists():
            own = self._weights(starts)
            models = [weights.with_weights(model, own) for model in models]
        if self.request.n_windows:
            cohorts = [one.cohort for one in self.pooled]
            return forecasts.backtest(models, cohorts, panel, self.fits_new, self.request)
        [model] = models
        if self.fits_new:
            model = fitting.fit_new_series(model, panel)
        save(weights.weight_rows(model))
        return forecasts.forecast(model, panel, future, self.request)

    @contextmanager
    def _saving(self, number: int) -> Iterator[Saver]:
        if not self.request.save_models:
            yield lambda tables: None
            return
        with parquet_writer(
            self.folder.part(number, MODELS), weights.SCHEMA, use_dictionary=False
        ) as file:
            yield lambda tables: [file.write_table(table) for table in tables]

    def _costs(self, series: Series, model: FittedModel) -> Floats:
        """The bytes that each series takes while it is forecast."""
        h, channels = model.periods.h, 1 + len(self.reading.table.inputs)
        cells = (self.request.n_windows or 1) * h * (len(self.output.forecasts) + channels)
        paths = self.request.path_count * h * bool(self.request.quantiles)
        steps = (series.ends - series.starts) * series.faults.sound()
        fixed = _SERIES + _CELL * cells + 4 * weights.bytes_of_a_series(model)
        costs = steps * float(_STEP * channels) + fixed
        if (needed := costs.max() + _CELL * paths) > self.room:
            raise MemoryError(
                f"series {labels_of(series.keys)[costs.argmax()].as_py()!r} of {steps.max():,} "
                f"steps needs {needed / MB:,.0f} MB, and its shard has {self.room // MB:,}: "
                f"raise {option('memory')}, or ask for less of each series"
            )
        return np.asarray(costs)

    def _weights(self, starts: Ints) -> pa.Table:
        return joins.rows_of_series(
            joins.read_joined(self.folder.weights, starts[0], starts[-1]), starts
        )


@lru_cache(maxsize=8)
def _load(path: Path, sha256: str) -> FittedModel:
    if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
        raise InputError(f"{path} is not the model that the job's manifest names")
    return storage.load(path)

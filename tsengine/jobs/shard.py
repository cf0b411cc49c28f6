"""The one function that every executor runs: from a span of rows to a shard's files."""

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from tsengine.data.arrays import Floats, Ints
from tsengine.forecast import fitting, storage
from tsengine.forecast.model import Model
from tsengine.jobs import forecasts, joins, weights
from tsengine.jobs.budget import CHUNK
from tsengine.jobs.dataset import Span, write_all, writing
from tsengine.jobs.folder import MODELS, STATUS, Folder
from tsengine.jobs.future import future_of
from tsengine.jobs.output import Output
from tsengine.jobs.plan import Pooled
from tsengine.jobs.reading import Reading
from tsengine.jobs.request import Request
from tsengine.jobs.series import Series

_STEP = 48  # bytes for each step of a panel, with the temporaries that fill its gaps
_CELL = 24  # for each value of a result, until it is written
_SERIES = 400


@dataclass(frozen=True)
class Shards:
    """What all the shards of a job have in common."""

    folder: Folder
    reading: Reading
    request: Request
    output: Output
    pooled: list[Pooled]
    fits_new: bool

    def files(self, number: int) -> list[Path]:
        kinds = [STATUS, *[MODELS] * self.request.save_models, ""]
        return [self.folder.part(number, kind) for kind in kinds]

    def is_done(self, number: int) -> bool:
        return all(path.exists() for path in self.files(number))

    def run(self, task: tuple[int, Span]) -> int:
        """Gives the number of series. Running it twice, even at once, does no harm."""
        number, span = task
        models = [_load(self.folder.model(n), one.sha256) for n, one in enumerate(self.pooled)]
        rows = span.read(self.reading.names, self.reading.coded)
        series = Series(rows, self.reading, h := models[0].scope.h)
        del rows
        starts, status = span.start + series.bounds[:-1], np.zeros(len(series), np.int64)
        with ExitStack() as files:
            results = files.enter_context(self.output.writing(self.folder.part(number)))
            saved = None
            if self.request.save_models:
                path = self.folder.part(number, MODELS)
                saved = files.enter_context(writing(path, weights.SCHEMA, use_dictionary=False))
            for chosen in series.chunks(self._costs(series, models[-1]), CHUNK):
                future = None
                if self.folder.future.exists():
                    chosen, future = future_of(series, chosen, starts, self.folder.future, h)
                if not len(chosen):
                    continue
                panel, own = series.panel(chosen), self._with_weights(models, starts[chosen])
                if self.request.n_windows:
                    times = [one.serves_from for one in self.pooled]
                    made = forecasts.backtest(own, times, panel, self.fits_new, self.request)
                else:
                    model = fitting.extend(own[0], panel, _silent) if self.fits_new else own[0]
                    made = forecasts.forecast(model, panel, future, self.request)
                    if saved is not None:
                        for table in weights.weight_rows(model):
                            saved.write_table(table)
                results.write_table(self.output.forecast_table(panel, made))
                status[chosen] = made.worst(len(chosen))
            if saved is not None and series.faults.reasons and self.folder.weights.exists():
                saved.write_table(self._weights(starts[~series.faults.sound()]))
            report = self.output.status_table(series, status)
            write_all(self.folder.part(number, STATUS), report.schema, [report])
        return len(series)

    def _costs(self, series: Series, model: Model) -> Floats:
        """The bytes that each series takes while it is forecast."""
        h, channels = model.scope.h, 1 + len(self.reading.table.inputs)
        cells = (self.request.n_windows or 1) * h * (len(self.output.forecasts) + channels)
        fixed = _SERIES + _CELL * cells + 4 * weights.bytes_of_a_series(model)
        costs = (series.ends - series.starts) * float(_STEP * channels) + fixed
        return np.asarray(costs)

    def _with_weights(self, models: list[Model], starts: Ints) -> list[Model]:
        if not self.folder.weights.exists():
            return models
        rows = self._weights(starts)
        return [weights.with_weights(model, rows) for model in models]

    def _weights(self, starts: Ints) -> pa.Table:
        return joins.owned_by(joins.rows_for(self.folder.weights, starts[0], starts[-1]), starts)


def _silent(share: float) -> None:
    """A job counts its progress in shards."""


@lru_cache(maxsize=8)
def _load(path: Path, sha256: str) -> Model:
    if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
        raise ValueError(f"{path} is not the model that the job's manifest names")
    return storage.load(path).model

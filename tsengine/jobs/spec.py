"""A job as the caller specified it, and the checks that need no more than its first rows."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tsengine.data import Table
from tsengine.data.frames import InputFrame
from tsengine.data.infer.column_roles import resolve_columns, resolve_positions
from tsengine.errors import InputError, option
from tsengine.forecast import leakage
from tsengine.forecast.fitting import check_columns
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.settings import check_integers
from tsengine.jobs.input.files import File
from tsengine.jobs.input.ingest import CsvOptions
from tsengine.jobs.plan.model_source import ModelSource


@dataclass(frozen=True)
class JobSpec:
    files: list[File]
    future: list[File]
    table: dict[str, Any]  # the options of `Table` that were given
    csv: CsvOptions
    model: ModelSource
    request: ForecastRequest
    save_models: bool

    def __post_init__(self) -> None:
        Table(**self.table)
        check_integers(self.request, n_windows=(1, 10**5))
        if self.save_models and self.request.n_windows:
            raise InputError(
                f"a backtest's models are out of date: leave out {option('save_models')}"
            )
        if self.model.fitted and self.request.n_windows:
            raise InputError(
                "a fitted model may have seen past the cutoffs: backtest a model name or a network,"
                " or use tsengine backtest or tsengine.compare, which check each cutoff"
            )
        if self.model.model_ids is not None and self.request.needs_calibration:
            raise InputError(
                f"with {option('model_ids')} there are no past errors for {option('level')}, and"
                f" {option('quantiles')} need {option('noise')}"
            )

    def check_leakage(self) -> None:
        if self.model.fitted:
            leakage.check_fitted(self.model.fitted, self.request)
        elif network := self.model.network:
            leakage.check_training_stated(self.model.settings, not network.untrained, self.request)

    def resolve_table(self, first_rows: pa.Table) -> Table:
        """With every column named: by an option, by the saved model, or by inference."""
        saved = self.model.fitted.table.for_file() if self.model.fitted else Table()
        options = vars(saved) | self.table
        options |= resolve_positions(first_rows.column_names, options)
        table = resolve_columns(InputFrame(first_rows), Table(**options))
        if not table.id_cols:
            raise InputError(
                f"the first rows look like a single series: name the ids with {option('id_col')}"
            )
        table.check_key_order(saved)
        self._check_partitions(table)
        check_columns(self.model.settings, table, self.model.shared_network)
        if bool(self.future) != bool(table.inputs and not self.request.n_windows):
            raise InputError(
                f"{option('future')} gives the {option('inputs')} of the steps to forecast: a "
                "forecast with inputs needs it, and nothing else takes it"
            )
        return table

    def _check_partitions(self, table: Table) -> None:
        """Folders such as store=7 may tell apart series whose rows `duplicates=` would merge."""
        if table.duplicates == "error" or "id_col" in self.table or "unique_id" in table.id_cols:
            return
        for name in set(self.files[0].keys) - set(table.used_cols):
            if len({file.keys.get(name) for file in self.files}) > 1:
                raise InputError(
                    f"the folders differ in {name!r}, which may be part of a series' id: "
                    f"name all its columns with {option('id_col')}"
                )

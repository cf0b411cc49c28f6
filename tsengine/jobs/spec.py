"""A job as the caller specified it, and the checks that need none of its rows."""

from dataclasses import dataclass, replace
from typing import Any

from tsengine.data import Table
from tsengine.errors import InputError, option
from tsengine.forecast import leakage
from tsengine.forecast.fitting import check_columns
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.settings import check_integers
from tsengine.jobs.input.file_options import FileOptions
from tsengine.jobs.input.files import File
from tsengine.jobs.plan.model_source import ModelSource


@dataclass(frozen=True)
class JobSpec:
    files: list[File]
    future: list[File]
    table: dict[str, Any]  # the options of `Table` that were given
    file_options: FileOptions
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

    @property
    def given_table(self) -> Table:
        """A saved model's table stands in for the options that are not given."""
        return replace(self._saved_table, **self.table)

    @property
    def _saved_table(self) -> Table:
        return self.model.fitted.table.for_file() if self.model.fitted else Table()

    def check_table(self, table: Table) -> None:
        """For one with every column named."""
        table.check_key_order(self._saved_table)
        check_columns(self.model.settings, table, self.model.shared_network)
        if bool(self.future) != bool(table.inputs and not self.request.n_windows):
            raise InputError(
                f"{option('future')} gives the {option('inputs')} of the steps to forecast: a "
                "forecast with inputs needs it, and nothing else takes it"
            )

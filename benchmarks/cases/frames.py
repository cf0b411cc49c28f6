"""From a pandas frame to a panel, and to a frame of forecasts by one fitted network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

import tsengine as te
from benchmarks.cases.base import Row
from benchmarks.workloads import sales
from tsengine.data import Table, to_panel

_H = 28


def _frame(series: int, shuffled: bool = False) -> pd.DataFrame:
    return pa.concat_tables(sales.tables(series, "shuffled" if shuffled else "grouped")).to_pandas()


@dataclass(eq=False, kw_only=True)
class PanelRow(Row):
    shuffled: bool

    slow = True

    def prepare(self, runner: str) -> Callable[[], Any]:
        return partial(to_panel, _frame(100_000, self.shuffled), Table())


@dataclass(eq=False, kw_only=True)
class PredictRow(Row):
    series: int

    slow = True

    def prepare(self, runner: str) -> Callable[[], Any]:
        forecaster = te.Forecaster(_H, model="mlp", progress=False).fit(_frame(1000))
        return partial(forecaster.predict, _frame(self.series))

    def figures(self, runner: str, result: pd.DataFrame) -> dict[str, float]:
        assert result["forecast"].count() == self.series * _H
        return {}


def rows() -> list[Row]:
    return [
        *(
            PanelRow(section="frames", name=f"100,000 series to a panel, {order}", shuffled=mixed)
            for order, mixed in (("grouped", False), ("shuffled", True))
        ),
        *(
            PredictRow(
                section="frames", name=f"{count:,} series to forecasts", series=count, rounds=n
            )
            for count, n in ((10_000, 3), (100_000, 3), (1_000_000, 1))
        ),
    ]

"""The default forecaster on public data, beside seasonal naive."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tsengine as te
from benchmarks.cases.base import Row
from benchmarks.report.results import ENGINE, NAIVE
from benchmarks.workloads import datasets

_LEVELS = (80, 95)
_MODELS = {ENGINE: "auto", NAIVE: "seasonal_naive"}


@dataclass(eq=False, kw_only=True)
class AccuracyRow(Row):
    peers: tuple[str, ...] = (NAIVE,)
    rounds: int = 1

    slow = True


@dataclass(eq=False, kw_only=True)
class HoldoutRow(AccuracyRow):
    read: Callable[..., datasets.Split]
    season: int  # passed to the forecaster
    scored_season: int  # the competition's, for MASE and for seasonal naive
    naive2: tuple[float, float] | None = None  # its published sMAPE and MASE

    @cached_property
    def _split(self) -> datasets.Split:
        return self.read(*self.files)

    def prepare(self, runner: str) -> Callable[[], pd.DataFrame]:
        frame, h = self._split.frame(), self._split.test.shape[1]
        season = self.season if runner == ENGINE else self.scored_season
        forecaster = te.Forecaster(h, model=_MODELS[runner], season_length=season, progress=False)
        return lambda: forecaster.fit(frame).predict(level=_LEVELS)

    def figures(self, runner: str, result: pd.DataFrame) -> dict[str, float]:
        training, test = self._split

        def column(name: str) -> np.ndarray:
            return result[name].to_numpy().reshape(test.shape)

        forecast = column("forecast")
        if self.section == "intermittent":
            rmsse = np.nanmean(te.metrics.rmsse(test, forecast, np.array(training)))
            return {"RMSSE": rmsse, "total": forecast[~np.isnan(test)].sum() / np.nansum(test)}
        triples = zip(test, forecast, training, strict=True)
        found = {
            "sMAPE": te.metrics.smape(test, forecast),
            "MASE": np.mean([te.metrics.mase(*each, self.scored_season) for each in triples]),
        }
        if self.naive2:
            found["OWA"] = np.mean(np.divide([*found.values()], self.naive2))
        for level in _LEVELS:
            ends = column(f"forecast-lo-{level}"), column(f"forecast-hi-{level}")
            found[f"covered {level}"] = te.metrics.coverage(test, *ends)
        return found


class BacktestRow(AccuracyRow):
    """Daily sales of vegetables, in a rolling backtest."""

    def prepare(self, runner: str) -> Callable[[], Any]:
        frame = te.read(*self.files, id_col="单品编码", target_col="销量(千克)")
        options = {"gaps": "zero", "duplicates": "sum", "progress": False}
        return partial(te.Forecaster(7, model=_MODELS[runner], **options).backtest, frame, 8)

    def figures(self, runner: str, result: Any) -> dict[str, float]:
        frame = result.frame()
        total = frame["forecast"].sum() / frame["y"].sum()
        return {"RMSSE": result.scores()["rmsse"].iloc[0], "total": total}


@dataclass(eq=False, kw_only=True)
class RetailRow(AccuracyRow):
    """A rolling backtest of the sales up to `until`, with one fit before the first cutoff."""

    h: int
    cutoffs: int
    scored_season: int
    until: str | None = None
    inputs: tuple[str, ...] = ()
    columns: dict[str, str] = field(default_factory=dict)

    def prepare(self, runner: str) -> Callable[[], Any]:
        inputs = self.inputs if runner == ENGINE else ()
        frame = te.read(*self.files, inputs=inputs, **self.columns)
        season = None if runner == ENGINE else self.scored_season
        options = {"season_length": season, "inputs": inputs, "as_of": self.until}
        forecaster = te.Forecaster(self.h, model=_MODELS[runner], progress=False, **options)
        return partial(forecaster.backtest, frame, self.cutoffs, level=_LEVELS)

    def figures(self, runner: str, result: Any) -> dict[str, float]:
        scores = replace(result, season=self.scored_season).scores().iloc[0]
        covered = {f"covered {level}": scores[f"coverage-{level}"] for level in _LEVELS}
        return {"MASE": scores["mase"], **covered}


def _retail_rows() -> list[Row]:
    def row(name: str, file: str, h: int, cutoffs: int, season: int, **options: Any) -> Row:
        described = {
            "section": "retail",
            "name": f"{name}: {cutoffs} x {h}",
            "files": (Path(file),),
        }
        return RetailRow(**described, h=h, cutoffs=cutoffs, scored_season=season, **options)

    stores, flags = "store_transactions.csv", ("promo", "school", "open")
    walmart = {"id_col": "Store", "time_col": "Date", "target_col": "Weekly_Sales"}
    return [
        row("81 orange juices, weekly", "orange_juice.csv", 8, 3, 1, inputs=("price", "feat")),
        row("A drugstore, daily", "drugstore.csv", 42, 6, 7, inputs=flags),
        row("42 stores, daily, December 2016", stores, 28, 1, 7, until="2016-12-31"),
        row("42 stores, daily, summer 2017", stores, 28, 3, 7),
        row(
            "45 stores, weekly, Christmas 2011",
            "Walmart.csv",
            8,
            1,
            52,
            until="2012-01-06",
            columns=walmart,
        ),
    ]


def rows() -> list[Row]:
    def m3(kind: str, season: int) -> Row:
        described = {
            "section": "accuracy",
            "name": f"M3 {kind}",
            "read": partial(datasets.m3, kind),
        }
        return HoldoutRow(**described, season=season, scored_season=season)

    def m4(kind: str, **settings: Any) -> Row:
        files = (Path(f"{kind}-train.csv"), Path(f"{kind}-test.csv"))
        described = {"section": "accuracy", "name": f"M4 {kind}", "read": datasets.m4}
        return HoldoutRow(**described, files=files, **settings)

    return [
        m3("monthly", 12),
        m3("quarterly", 4),
        m3("yearly", 1),
        m4("Hourly", season=24, scored_season=24, naive2=(18.383, 2.395)),
        m4("Weekly", season=52, scored_season=1, naive2=(9.161, 2.777)),
        HoldoutRow(
            section="intermittent",
            name="2,674 car parts, the last 12 months",
            files=(Path("car_parts_dataset_with_missing_values.tsf"),),
            read=partial(datasets.monash, h=12),
            season=12,
            scored_season=12,
        ),
        BacktestRow(
            section="intermittent",
            name="246 vegetables, 8 cutoffs of 7 days",
            files=(Path("item_sales.csv"),),
        ),
        *_retail_rows(),
    ]

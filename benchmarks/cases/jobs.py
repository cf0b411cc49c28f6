"""Rollout jobs over Parquet files, beside pyarrow just reading and writing as much."""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tsengine as te
from benchmarks.cases import subprocesses
from benchmarks.cases.base import Row
from benchmarks.report.results import ENGINE
from benchmarks.workloads import sales
from benchmarks.workloads.sales import FILES, POINTS

_H, _MEMORY = 28, "2GB"
# In a process of its own, as the bound on memory counts all that a process holds.
_RATE = """
import sys
from tsengine import jobs

seen = []
jobs.rollout(sys.argv[1], out=sys.argv[2], progress=seen.append, **json.loads(sys.argv[3]))
figures["series/s"] = seen[-1].per_second
"""
# Kinds of job, each with as many series as it runs in some seconds.
_KINDS: dict[str, tuple[int, dict[str, Any]]] = {
    "Saved RNN": (100_000, {}),
    "with two intervals": (100_000, {"level": [80, 95]}),
    "backtest from 4 cutoffs": (100_000, {"n_windows": 4}),
    "two quantiles of 100 paths, with `--noise`": (40_000, {"quantiles": [0.1, 0.9], "noise": 0.3}),
    "the same from holdout residuals": (20_000, {"quantiles": [0.1, 0.9]}),
    "`--model rnn`": (100_000, {"model": "rnn"}),
    "`--model auto`": (20_000, {"model": "auto"}),
    "`--model rnn --per-series`, all new": (20_000, {"model": "rnn", "per_series": True}),
}


@dataclass(eq=False, kw_only=True)
class FilesRow(Row):
    series: int
    shuffled: bool = False

    slow = True

    def set_up(self) -> None:
        sales.write_parquet(
            self.path("input"), self.series, "shuffled" if self.shuffled else "grouped"
        )
        layers = [te.layers.RNN(8, "relu"), te.layers.Last(), te.layers.Dense(1)]
        network = te.Network(7, [te.layers.Scale(8.0, 3.0), *layers, te.layers.Unscale()])
        values = next(sales.tables(7 * FILES))["y"].to_numpy().reshape(-1, POINTS)
        te.train(network, values, steps=500, lr=0.01).network.save(self.path("model"))
        os.sync()

    def path(self, name: str) -> Path:
        return Path(self._folder.name, name)

    @cached_property
    def _folder(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory()


class CommandRow(FilesRow):
    """The whole command, from start to exit."""

    def prepare(self, runner: str) -> Callable[[], Any]:
        if runner != ENGINE:
            return self._pyarrow_alone()
        options = ("--model", self.path("model"), "--h", _H, "--memory", _MEMORY)
        return partial(
            subprocesses.tsengine,
            "rollout",
            self.path("input"),
            *options,
            "--out",
            self.path("out"),
        )

    def figures(self, runner: str, result: Any) -> dict[str, float]:
        parts = self.path("out").glob("*.parquet")
        assert sum(pq.read_metadata(part).num_rows for part in parts) == self.series * _H
        shutil.rmtree(self.path("out"))
        return result or {}

    def _pyarrow_alone(self) -> Callable[[], None]:
        names, share, random = (
            sales.ids(self.series),
            self.series // FILES,
            np.random.default_rng(0),
        )
        forecasts = {
            file: pa.table(
                {
                    "unique_id": names.take(number * share + np.repeat(np.arange(share), _H)),
                    "ds": np.tile(sales.days(POINTS + np.arange(_H)), share),
                    "forecast": random.random(share * _H, np.float32).astype(np.float64),
                }
            )
            for number, file in enumerate(sorted(self.path("input").iterdir()))
        }

        def run() -> None:
            self.path("out").mkdir()
            for file, table in forecasts.items():
                pq.read_table(file)
                pq.write_table(table, self.path("out") / file.name)

        return run


class RateRow(FilesRow):
    """How fast shards run, which is the part of a job that grows with its input."""

    def prepare(self, runner: str) -> Callable[[], Any]:
        options = {"model": str(self.path("model")), "h": _H, "memory": _MEMORY}
        options["shard_rows"] = POINTS * (5_000 if self.series == 100_000 else 2_500)
        given = json.dumps(options | _KINDS[self.name][1])
        return partial(subprocesses.python, _RATE, self.path("input"), self.path("out"), given)

    def figures(self, runner: str, result: dict[str, float]) -> dict[str, float]:
        return result


def rows() -> list[Row]:
    sizes = [
        (1_000_000, False),
        (100_000, False),
        (FILES, False),
        (1_000_000, True),
        (100_000, True),
    ]
    commands = [
        CommandRow(
            section="jobs",
            name=f"{series:,}, {'shuffled' if shuffled else 'grouped'}",
            peers=("pyarrow",),
            rounds=1 if shuffled else 3,
            series=series,
            shuffled=shuffled,
        )
        for series, shuffled in sizes
    ]
    return commands + [
        RateRow(section="job rates", name=name, rounds=1, series=series)
        for name, (series, _) in _KINDS.items()
    ]

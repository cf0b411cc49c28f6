"""Rollout jobs over Parquet files, beside pyarrow just reading and writing as much."""

import json
import os
import shutil
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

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
    "two quantiles": (100_000, {"quantiles": [0.1, 0.9]}),
    "two quantiles of 100 paths, with `--noise`": (40_000, {"quantiles": [0.1, 0.9], "noise": 0.3}),
    "the same from holdout residuals": (20_000, {"quantiles": [0.1, 0.9], "paths": 100}),
    "`--model rnn`": (100_000, {"model": "rnn"}),
    "`--model auto`": (20_000, {"model": "auto"}),
    "`--model rnn --per-series`, all new": (20_000, {"model": "rnn", "per_series": True}),
}


@dataclass(eq=False, kw_only=True)
class FilesRow(Row):
    series: int
    order: sales.Order = "grouped"

    slow = True

    def set_up(self) -> None:
        sales.write_parquet(self.path("input"), self.series, self.order)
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
        options = "--model", self.path("model"), "--h", _H, "--memory", _MEMORY, *self.executor
        command = "rollout", self.path("input"), *options, "--out", self.path("out")
        return partial(subprocesses.tsengine, *command)

    @property
    def executor(self) -> tuple[str, ...]:
        return ()

    def figures(self, runner: str, result: Any) -> dict[str, float]:
        parts = self.path("out").glob("*.parquet")
        assert sum(pq.read_metadata(part).num_rows for part in parts) == self.series * _H
        shutil.rmtree(self.path("out"))
        return result or {}

    def _pyarrow_alone(self) -> Callable[[], None]:
        names, share = sales.ids(self.series), self.series // FILES
        random = np.random.default_rng(0)
        forecasts = [
            pa.table(
                {
                    "unique_id": names.take(number * share + np.repeat(np.arange(share), _H)),
                    "ds": np.tile(sales.days(POINTS + np.arange(_H)), share),
                    "forecast": random.random(share * _H, np.float32).astype(np.float64),
                }
            )
            for number in range(FILES)
        ]

        def run() -> None:
            self.path("out").mkdir()
            for file in sorted(self.path("input").iterdir()):
                pq.read_table(file)
            for number, table in enumerate(forecasts):
                pq.write_table(table, self.path("out") / f"{number}.parquet")

        return run


class DaskRow(CommandRow):
    """On two workers of one thread, which are running already and listen on loopback alone."""

    @cached_property
    def executor(self) -> tuple[str, ...]:
        from distributed import Client, LocalCluster

        cluster = LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address=None,
            n_workers=2,
            threads_per_worker=1,
            local_directory=self.path("dask"),
        )
        weakref.finalize(self, cluster.close)
        with Client(cluster) as client:
            client.run(lambda: import_module("tsengine.jobs").__name__)
        return "--executor", "dask", "--address", cluster.scheduler_address


class RateRow(FilesRow):
    """How fast shards run, which is the part of a job that grows with its input."""

    def prepare(self, runner: str) -> Callable[[], Any]:
        options = {"model": str(self.path("model")), "h": _H, "memory": _MEMORY}
        if "model" not in _KINDS[self.name][1]:
            options["trained_until"] = "never"
        options["shard_rows"] = POINTS * (5_000 if self.series == 100_000 else 2_500)
        given = json.dumps(options | _KINDS[self.name][1])
        return partial(subprocesses.python, _RATE, self.path("input"), self.path("out"), given)

    def figures(self, runner: str, result: dict[str, float]) -> dict[str, float]:
        return result


def rows() -> list[Row]:
    command = partial(CommandRow, section="jobs", peers=("pyarrow",))
    commands: list[Row] = [
        command(name=f"{series:,}, {order}", series=series, order=order)
        for order in get_args(sales.Order)
        for series in (1_000_000, 100_000, *[FILES] * (order == "grouped"))
    ]
    name, on_dask = "1,000,000, by date, on Dask", {"series": 1_000_000, "order": "by date"}
    commands.append(DaskRow(section="jobs", name=name, peers=("pyarrow",), rounds=1, **on_dask))
    return commands + [
        RateRow(section="job rates", name=name, rounds=1, series=series)
        for name, (series, _) in _KINDS.items()
    ]

"""Writes the files that a release saves, and their forecasts, for later versions to be tested on.

    python -m tests.compatibility.write tests/compatibility/VERSION

Run it once, with the released tsengine. It uses only the documented API.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch

import tsengine as te
from tests.compatibility import calls
from tsengine import layers

F32, F64 = torch.float32, torch.float64


def networks():
    """Together they have every kind of layer, and every option away from its default."""
    activations = ["relu", "tanh", "sigmoid", "leaky_relu", "gelu", "gelu_tanh", "silu"]
    mlp = [
        layers.Scale(0.5, 2.0),
        layers.Flatten(),
        *(layers.Dense(3, activation) for activation in activations),
        layers.Dense(2, bias=False),
        layers.Skip(),
        layers.Unscale(),
    ]
    yield "mlp", te.Network(6, mlp, start=1.0)
    cnn = [
        layers.Conv1d(3, 3, "relu", padding=1, pool=2),
        layers.Conv1d(3, 2, "tanh", padding="causal", dilation=2, bias=False),
        layers.Conv1d(2, 3, padding=(2, 1), stride=2),
        layers.Flatten(channels_first=True),
        layers.Dense(2),
    ]
    yield "cnn", te.Network(12, cnn, channels=2, start=0.5, dtype=F64)
    pooling = [
        layers.Normalize(),
        layers.Dense(3),
        layers.Activate("leaky_relu", slope=0.2),
        layers.MaxPool(2),
        layers.MaxPool(3, stride=1, padding=1),
        layers.AvgPool(3, stride=2, padding=(1, 0)),
        layers.AvgPool(2, stride=1),
        layers.Activate("silu"),
        layers.Mean(),
        layers.Dense(1),
        layers.Denormalize(),
    ]
    yield "pooling_fleet", te.Network(12, pooling).repeat(3, start=0.8)
    rnn = [layers.RNN(3, "relu"), layers.RNN(2, biases=1), layers.Last(), layers.Dense(1)]
    yield "rnn_fleet", te.Network(7, [*rnn, layers.Skip()]).repeat(8)
    every_step = [layers.GRU(3), layers.LSTM(2, biases=1), layers.RNN(2, biases=0), layers.Dense(1)]
    yield "every_step", te.Network(5, every_step, dtype=F64)
    gated = [
        layers.Scale([1.0, 0.0, -1.0], [2.0, 1.0, 0.5]),
        layers.Normalize(last=3, epsilon=0.1),
        layers.LSTM(3),
        layers.GRU(2, biases=1),
        layers.GRU(2, biases=0),
        layers.LSTM(2, biases=0),
        layers.Last(),
        layers.Dense(1),
        layers.LinearSkip(),
        layers.Skip(lag=4),
        layers.Denormalize(),
        layers.Unscale(),
    ]
    fleet = te.Network(8, gated, roles=["future", "target", "past"], dtype=F64).repeat(3)
    for weight in fleet.layer_weights(8).values():  # a LinearSkip starts at zero
        weight.detach().uniform_(-0.2, 0.2)
    yield "roles_fleet", fleet


def series(count, times, season=7):
    """A long table with a trend, a season and noise."""
    random, step = np.random.default_rng(count), np.arange(len(times))
    wave = np.sin(2 * np.pi * step / season)
    return pd.concat(
        [
            pd.DataFrame({"unique_id": f"s{number}", "ds": times}).assign(
                y=(20 + 5 * number + step / 10 + 6 * wave + random.normal(size=len(step))).round(1)
            )
            for number in range(count)
        ],
        ignore_index=True,
    )


def forecasters():
    """Each one's name, options and table. It is fitted on all but the newest three times."""
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=64)

    sales = series(3, days)
    constant, short = series(1, days).assign(unique_id="constant", y=3.0), sales[61:64]
    with_gaps = sales.assign(y=sales["y"].mask(sales.index % 29 == 11)).drop(index=[20, 90])
    table = pd.concat([with_gaps[:128], constant, short.assign(unique_id="short")])
    yield "auto", {"members": 1, "window": 7}, table[table["ds"] >= days[12]]

    table = series(6, days[:40]).assign(price=random.integers(1, 4, 240).astype(float))
    number = table["unique_id"].str[1].astype(int)
    table = table.assign(y=table["y"] - 2 * table["price"], area=number / 2)
    table = table.assign(region=np.where(number % 2, "north", "süd"))
    covariates = {"inputs": ["price"], "static": ["area", "region"], "calendar": True}
    yield "inputs", {"members": 1, "window": 4} | covariates, table

    sold = random.poisson(2, 192) * (random.random(192) < np.repeat([0.15, 0.4, 0.7], 64))
    yield (
        "intermittent",
        {"members": 1, "window": 4, "gaps": "zero"},
        sales.assign(y=sold * 1.0)[sold > 0],
    )

    mixed = sales.assign(y=np.where(sales["unique_id"] == "s1", sold, sales["y"]))
    unseen = series(1, days[-9:]).assign(unique_id="unseen")
    yield "per_series", {"per_series": True}, pd.concat([mixed, unseen])

    hours = pd.date_range("2024-03-28 00:30", periods=110, freq="h", tz="Europe/Berlin")
    yield "zoned", {"model": "gru", "per_series": True, "calendar": True}, series(2, hours, 24)

    months = series(2, pd.date_range("2020-01-31", periods=50, freq="ME"), 12)
    months = months.rename(columns={"unique_id": "sku", "ds": "month", "y": "kg"}).assign(store=7)
    columns = {"id_col": ["store", "sku"], "time_col": "month", "target_col": "kg"}
    yield "month_end", {"model": "cnn", "per_series": True, "point": "mean"} | columns, months

    weekdays = series(2, pd.bdate_range("2024-01-01", periods=40), 5)
    repeated = pd.concat([weekdays, weekdays[::9]])
    yield "weekdays", {"model": "seasonal_naive", "duplicates": "sum"}, repeated

    numbered = series(2, np.arange(3, 300, 5), 6).assign(unique_id=np.repeat([7, 10], 60))
    own = te.Network(6, [layers.LSTM(3), layers.Last(), layers.Dense(2)])
    options = {"members": 2, "season_length": 6, "steps": 50, "allow_negative": True, "seed": 5}
    yield "own_network", {"model": own} | options, numbered

    weeks = series(2, pd.date_range("2024-01-05", periods=40, freq="W-FRI"))
    chain = [layers.Flatten(), layers.Dense(1), layers.Skip()]
    trained = te.train(
        te.Network(4, chain, start=0.01, dtype=F64), torch.ones(1, 9).to(F64), steps=1
    )
    yield "trained_network", {"model": trained.network}, weeks


def write_table(frame, path):
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    pq.write_table(table, path, compression="zstd", write_statistics=False)


def write_forecasts(frames, folder, name):
    for kind, frame in frames.items():
        write_table(frame, folder / "expected" / f"{name}.{kind}.parquet")


def write_networks(folder):
    torch.manual_seed(0)
    for name, network in networks():
        network.save(folder / "networks" / f"{name}.safetensors")
        shape = (max(len(network), 3), 20, len(network.roles))
        history = torch.randn(shape, dtype=network.weights.dtype)
        tensors = {"history": history} | calls.network_forecasts(network, history)
        tensors = {key: tensor.contiguous() for key, tensor in tensors.items()}
        safetensors.torch.save_file(tensors, folder / "expected" / f"{name}.safetensors")


def write_forecasters(folder):
    tables = folder / "tables"
    for name, options, table in forecasters():
        times = table[options.get("time_col", "ds")]
        distinct = np.sort(times.unique())
        if "inputs" in options:
            known = times > distinct[-calls.STEPS - 1]
            future = table.loc[known, ["unique_id", "ds", *options["inputs"]]]
            write_table(future, tables / f"{name}_future.parquet")
            table, times, distinct = table[~known], times[~known], distinct[: -calls.STEPS]
        write_table(table, tables / f"{name}.parquet")
        earlier = table[(times < distinct[-3]) & (table.iloc[:, 0] != "unseen")]
        forecaster = te.Forecaster(calls.STEPS, **options).fit(earlier)
        forecaster.save(folder / "forecasters" / f"{name}.safetensors")
        write_forecasts(calls.forecaster_forecasts(forecaster, tables, name), folder, name)


def interrupt_after_a_shard(progress):
    if progress.stage == "Forecasting" and progress.done:
        raise KeyboardInterrupt


def write_jobs(folder):
    sales = series(8, pd.date_range("2024-01-01", periods=40))
    sales.loc[130, "y"] = np.inf  # which makes one series invalid
    write_table(sales, folder / "tables/sales.parquet")
    write_table(sales[sales["ds"] < "2024-02-01"], folder / "tables/earlier.parquet")
    write_table(sales[:80], folder / "tables/some.parquet")
    sales.sample(frac=1, random_state=0).to_csv(folder / "tables/shuffled.csv", index=False)

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        shutil.copytree(folder, work, dirs_exist_ok=True)
        calls.set_modification_times(work)
        for name, options in calls.FINISHED_JOBS.items():
            calls.run_job(work, name, shard_rows=160, **options)
            calls.set_modification_times(work)
            shutil.copytree(work / "jobs" / name, folder / "jobs" / name)
            reused = calls.run_job(
                work, f"from_{name}", source="sales.parquet", model=f"jobs/{name}"
            )
            write_forecasts(calls.job_forecasts(reused), folder, f"from_{name}")
        for name, options in calls.UNFINISHED_JOBS.items():
            with contextlib.suppress(KeyboardInterrupt):
                calls.run_job(
                    work, name, shard_rows=30, progress=interrupt_after_a_shard, **options
                )
            shutil.copytree(work / f"jobs/{name}.partial", folder / f"jobs/{name}.partial")
            resumed = calls.run_job(work, name, **options)
            if not 0 < resumed.computed < resumed.shards:
                raise RuntimeError(f"the job {name} was not interrupted midway: run this again")
            write_forecasts(calls.job_forecasts(resumed), folder, name)


def main(folder):
    if folder.exists():
        sys.exit(f"{folder} exists. What a release saved is never written again.")
    for name in ("networks", "forecasters", "jobs", "tables", "expected"):
        (folder / name).mkdir(parents=True)
    torch.set_num_threads(1)  # so that few shards are under way when a job is interrupted
    write_networks(folder)
    write_forecasters(folder)
    write_jobs(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

"""Writes the files that a release saves, and their forecasts, for later versions to be tested on.

    python -m tests.compatibility.write tests/compatibility/VERSION

Run it once, with the released tsengine. Its cases are those that earlier releases' folders lack.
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
from tests.graphs.fixed import GRAPHS
from tsengine import layers


def networks():
    """Together they have every kind of layer that branches, a future input, and an origin."""
    for name, graph in GRAPHS.items():
        yield name, te.Network(6, graph, start=0.5)
    seq2seq = [
        layers.GRU(3, return_sequences=False, name="encoder"),
        layers.GRU(3, inputs=["future", "encoder"]),
        layers.Dense(1, "selu"),
        layers.Flatten(),
    ]
    roles = ["target", "future"]
    fleet = te.Network(6, seq2seq, roles=roles, future_steps=2, dtype=torch.float64).repeat(3)
    yield "seq2seq_fleet", fleet
    yield "from_a_fleet", fleet[1]
    module = calls.Imported()
    module(3 * torch.randn(8, 6, 1))  # which moves the batch norm's statistics
    yield "imported", te.from_torch(module, torch.randn(8, 6, 1))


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
    random, days = np.random.default_rng(0), pd.date_range("2022-09-01", "2024-12-22")

    table = series(4, days)
    dates = table["ds"].dt
    factor = (1 + (dates.month == 12)) * (1 + (dates.day == 1)) * (dates.day_of_week < 6)
    moving = ["2022-09-05", "2022-11-24", "2023-05-29", "2023-09-04", "2023-11-23", "2024-05-27"]
    moving += ["2024-09-02", "2024-11-28"]  # Labor Day, Thanksgiving and Memorial Day
    factor *= 1 + 3 * table["ds"].isin(pd.to_datetime(moving))
    table = table.assign(y=(table["y"] * factor).round())
    young = (table["unique_id"] == "s3") & (table["ds"] < days[-60])  # it takes its peers' year
    yield "calendar", {"model": "dlinear", "window": 7, "holidays": "US"}, table[~young]

    table = series(5, days[-70:])
    count, number = len(table), table["unique_id"].str[1].astype(int)
    table = table.assign(
        price=random.integers(1, 4, count) * 1.0,
        advert=random.choice(["none", "radio", "süd"], count),
        open=random.random(count) > 0.1,
        visits=random.poisson(9, count) * 1.0,
    )
    sold = random.poisson(2, count) * (random.random(count) < 0.4) * (number == 3)
    sold = np.where(
        number < 3, table["y"] / table["price"] + 3 * (table["advert"] == "radio"), sold
    )
    options = {"inputs": ["price", "advert", "open"], "past_inputs": "visits", "holidays": "US"}
    options |= {"events": {"fair": ["2024-11-09", ("2024-12-19", "2024-12-20")]}}
    options |= {"members": 1, "window": 4}
    yield "auto", options, table.assign(y=(sold * table["open"]).round(1))

    hours = pd.date_range("2024-10-07", "2024-11-01", freq="h", tz="Europe/Berlin")
    hours = hours[(hours.day_of_week < 5) & (hours.hour >= 9) & (hours.hour < 13)]
    options = {"model": "nbeats", "per_series": True, "window": 4, "season_length": [4, 20]}
    yield "opening_hours", options, series(2, hours, 4)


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
    sales.sample(frac=1, random_state=0).to_csv(folder / "tables/shuffled.csv", index=False)

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        shutil.copytree(folder, work, dirs_exist_ok=True)
        calls.set_modification_times(work)
        for name, options in calls.FINISHED_JOBS[folder.name].items():
            calls.run_job(work, name, shard_rows=160, **options)
            calls.set_modification_times(work)
            shutil.copytree(work / "jobs" / name, folder / "jobs" / name)
            reused = calls.run_job(
                work, f"from_{name}", source="sales.parquet", model=f"jobs/{name}"
            )
            write_forecasts(calls.job_forecasts(reused), folder, f"from_{name}")
        for name, options in calls.UNFINISHED_JOBS[folder.name].items():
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

"""Small inputs for jobs, and how their results are compared."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import tsengine as te
from tsengine import jobs

H = 4


def history(series=30, points=40, seed=0, freq="D", ragged=True):
    """Weekly patterns. Ragged ones differ in start, end and sign, and have gaps and empty cells."""
    random, frames = np.random.default_rng(seed), []
    days = pd.date_range("2024-01-01", periods=points, freq=freq, unit="us")
    for number in range(series):
        values = number % 5 + 2 * np.sin(np.arange(points) * 2 * np.pi / 7) + random.random(points)
        frame = pd.DataFrame({"unique_id": f"s{number}", "ds": days, "y": values})
        if ragged and number % 3 == 0:
            frame = frame[random.integers(points // 2) : points - random.integers(3)]
        if ragged and number % 4 == 1:
            frame = frame.assign(y=frame["y"].mask(random.random(len(frame)) < 0.1))
            frame = frame[random.random(len(frame)) > 0.1]
        frames.append(frame[-2:] if ragged and number % 11 == 10 else frame)
    return pd.concat(frames, ignore_index=True)


def write(frame, folder, files=3, group=70, shuffle=False):
    """Cuts files and row groups wherever they fall, so series span both."""
    folder.mkdir()
    table = frame if isinstance(frame, pa.Table) else pa.table(frame.reset_index(drop=True))
    order = np.random.default_rng(0).permutation(len(table)) if shuffle else np.arange(len(table))
    for number, rows in enumerate(np.array_split(order, files)):
        pq.write_table(table.take(rows), folder / f"{number}.parquet", row_group_size=group)
    return folder


def write_by_date(frame, folder):
    """A file for each day."""
    folder.mkdir()
    for day, rows in frame.groupby("ds"):
        rows.to_parquet(folder / f"{day:%F-%H}.parquet", index=False)
    return folder


def network(seed=0, **options):
    """One that counts as trained, as a loaded one does."""
    layers = [te.layers.RNN(8, "relu"), te.layers.Last(), te.layers.Dense(1), te.layers.Skip()]
    fresh = te.Network(7, layers, seed=seed, **options)
    return te.Network.from_weights(fresh.spec, fresh.weights.detach())


def run(source, out, model=None, **options):
    model = network() if model is None else model
    defaults = {"h": H, "progress": False, "device": "cpu"}
    return jobs.rollout(source, model=model, out=out, **defaults | options)


def forecasts(result):
    return pd.read_parquet(result.path)


def statuses(result):
    return result.report().set_index("unique_id")["status"].to_dict()


def assert_same_bits(actual, expected):
    """Whatever the order of the rows."""
    assert list(actual.columns) == list(expected.columns)
    key = [name for name in expected.columns if expected[name].dtype != np.float64]
    actual, expected = (frame.sort_values(key, ignore_index=True) for frame in (actual, expected))
    assert len(expected)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)

"""The calls whose results are saved: a release makes them once, and the tests make them again."""

import os

import pandas as pd
import pyarrow.parquet as pq
import torch
from pyarrow import fs

import tsengine as te
from tsengine import jobs

STEPS = 4
MODIFIED_NS = 1_700_000_000 * 10**9

PER_SERIES = {
    "source": "earlier.parquet",  # so that fitting again on sales.parquet gives other weights
    "per_series": True,
    "h": 4,
    "level": 80,
    "save_models": True,
}
SHUFFLED_CSV = {"source": "shuffled.csv", "model": "jobs/per_series", "level": 80}

FINISHED_JOBS = {
    "0.1.0": {
        "shared": {"source": "sales.parquet", "model": "linear", "h": 4, "level": 80},
        "per_series": PER_SERIES | {"model": "rnn"},
        # It keeps the weights of the series that its input lacks.
        "second_night": {"source": "some.parquet", "model": "jobs/per_series", "save_models": True},
    },
    "0.2.0": {"per_series": PER_SERIES | {"model": "tcn", "window": 7, "holidays": "US"}},
}
UNFINISHED_JOBS = {
    "0.1.0": {
        "shuffled_csv": SHUFFLED_CSV,
        "backtest": {"source": "sales.parquet", "model": "linear", "h": 4, "n_windows": 2},
        "future_inputs": {
            "source": "inputs.parquet",
            "future": "inputs_future.parquet",
            "model": "linear",
            "inputs": ["price"],
            "h": 4,
            "quantiles": [0.1, 0.9],
            "paths": 20,
        },
        "fleet": {
            "source": "sales.parquet",
            "model": "networks/rnn_fleet.safetensors",
            "model_ids": [f"s{number}" for number in range(8)],
            "h": 4,
            "noise": 0.5,
            "quantiles": 0.9,
        },
    },
    "0.2.0": {"shuffled_csv": SHUFFLED_CSV | {"quantiles": 0.25}},
}


class Imported(torch.nn.Module):
    """The module behind a saved import, with parameters, buffers and a normalised weight."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(1, 3, 3, padding=1))
        self.norm, self.rnn = torch.nn.BatchNorm1d(3), torch.nn.GRU(3, 3, batch_first=True)
        self.head = torch.nn.Linear(3, 1)

    def forward(self, x):
        h = self.norm(self.conv(x.mT)).mT
        return x[:, -1] + 0.5 * self.head((h + self.rnn(h)[0])[:, -1])


def read_table(path) -> pd.DataFrame:
    """In the installed pandas' own types, whichever pandas wrote it."""
    return pq.read_table(path).to_pandas(ignore_metadata=True)


@torch.no_grad()
def network_forecasts(network, history):
    """`history` is [series, time, channels]. Its last steps supply the known future channels."""
    known = [channel for channel, role in enumerate(network.roles) if role == "future"]
    options = {"future": history[:, -STEPS:, known]} if known else {}
    past, options = history[:, :-STEPS], options | {"state": "window"}
    ahead = {"future": options["future"][:, : network.future_steps]} if network.future_steps else {}
    return {
        "step": network(past[:, -network.window :], **ahead),
        "points": te.rollout(network, past, STEPS, **options),
        "paths": te.rollout(network, past, STEPS, paths=2, noise=0.1, seed=7, **options),
    }


def forecaster_forecasts(forecaster, tables, name):
    history, future = read_table(tables / f"{name}.parquet"), tables / f"{name}_future.parquet"
    options = {"future": read_table(future)} if future.exists() else {}
    return {
        "intervals": forecaster.predict(history, level=[50, 80], **options),
        "report": forecaster.report(),
        "paths": forecaster.simulate(history, paths=2, seed=7, **options),
    }


def set_modification_times(folder):
    """A manifest pins those of the input and of saved models, and git does not keep them."""
    for path in folder.rglob("*"):
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))


def run_job(folder, out, *, model, progress=False, **options):
    """A manifest pins the input's paths too. Under `filesystem=` they are the same anywhere."""
    return jobs.rollout(
        filesystem=fs.SubTreeFileSystem(str(folder / "tables"), fs.LocalFileSystem()),
        model=folder / model if "/" in model else model,
        out=folder / "jobs" / out,
        progress=progress,
        **options,
    )


def job_forecasts(result):
    """Sorted, because a job writes its series in no fixed order."""
    frames = {"forecasts": read_table(result.path), "report": read_table(result.path / "_status")}
    keys = ("unique_id", "cutoff", "ds")
    return {
        name: frame.sort_values([key for key in keys if key in frame], ignore_index=True)
        for name, frame in frames.items()
    }

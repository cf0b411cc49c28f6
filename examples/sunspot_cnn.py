"""A small CNN forecasts next month's sunspot number from the last six.

The file holds one series. SILSO's monthly file, which has no header, needs no options.
"""

import math
import re
from functools import partial

import harness
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import tsengine as te
from tsengine import layers

WINDOW, TRAINING_SHARE = 6, 0.7


def generated() -> pd.DataFrame:
    """Cycles of eleven years and uneven heights, with more noise near the peaks."""
    random, months = np.random.default_rng(0), np.arange(3298)
    level = random.uniform(90, 250, 25)[months // 132] * np.sin(np.pi * months / 132) ** 2
    values = (level + random.normal(0, 2 + 2 * np.sqrt(level))).clip(min=0)
    return pd.DataFrame({"ds": pd.date_range("1749", periods=len(months), freq="MS"), "y": values})


def load(options: harness.Options) -> pd.DataFrame:
    with options.file.open("rb") as file:
        is_silso = re.match(rb"\d{4};\d\d;\d{4}\.\d{3};", file.read(20))
    if not is_silso:
        return harness.read(options)
    frame = harness.read(options, time_col=[1, 2], target_col=4)
    frame["y"] = frame["y"].where(frame["y"] >= 0)  # SILSO writes -1 for a missing value
    return frame


def main(options: harness.Options, figure: Figure) -> None:
    series = harness.one_series(
        load(options) if options.file else generated(), options, min_values=20
    )
    values, history = torch.tensor(series.to_numpy()), torch.tensor(series.ffill().to_numpy())
    split = int(TRAINING_SHARE * len(values))

    convolutions = [
        layers.Conv1d(32, 3, "relu", padding=1, pool=3),
        layers.Conv1d(64, 2, "relu", padding=1, pool=3),
    ]
    head = [layers.Flatten(), layers.Dense(32), layers.Dense(1)]
    untrained = te.Network(
        WINDOW, convolutions + head, start=0.01, seed=options.seed, dtype=torch.float64
    )
    train = partial(te.train, untrained, epochs=options.epochs, shuffle="once", seed=options.seed)
    train = partial(train, loss="huber", delta=math.inf, reduction="sum")  # half the squared error
    with harness.timed(f"{untrained.weights.numel():,} weights on {split:,} values"):
        network = harness.trained(train(values[None, :split]))
    # The same run again gives the test curve. It keeps its best epoch, so it must not be scored.
    curves = train(values[None], validation=len(values) - split)
    assert curves.validation_losses is not None

    origins = torch.arange(split, len(values))
    forecasts = {
        "CNN": te.rollout(network, history[None], 1, origins=origins).flatten(),
        "last value": history[origins - 1],
    }
    actual = values[split:]
    print(f"One step ahead, on the last {len(actual):,} values:")
    for name, forecast in forecasts.items():
        rmse, mae = te.metrics.rmse(actual, forecast), te.metrics.mae(actual, forecast)
        print(f"  {name:12}RMSE {rmse:8.3f}  MAE {mae:8.3f}")

    axes = figure.subplot_mosaic([["series", "loss"], ["test", "test"]])
    axes["series"].plot(series.iloc[:split], label="training")
    axes["series"].plot(series.iloc[split:], label="test")
    axes["series"].set(title="The series")
    for name, losses in ("training", curves.losses), ("test", curves.validation_losses):
        axes["loss"].semilogy(range(1, options.epochs + 1), losses[0], ".-", label=name)
    axes["loss"].set(title="Mean half squared error", xlabel="epoch")
    axes["test"].plot(series.iloc[split:], "k", label="actual")
    axes["test"].plot(series.index[split:], forecasts["last value"], "C7:", label="last value")
    axes["test"].plot(series.index[split:], forecasts["CNN"], "C3", label="CNN")
    axes["test"].set(title="One step ahead on the test part")
    for each in axes.values():
        each.legend(loc="upper right")


if __name__ == "__main__":
    harness.run(main, harness.command_line(__doc__, epochs=100))

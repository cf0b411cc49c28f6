"""One small RNN for each category of sales, all trained in one call, forecasts the next week.

The file has a row for each category and day. A day without a row is missing, unless --gaps=zero.
"""

import harness
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import tsengine as te
from tsengine import layers, metrics

WINDOW, HORIZON, TRAINING_SHARE, MIN_VALUES, MAX_PLOTTED = 7, 7, 0.75, 28, 6
SCORES = (metrics.mse, metrics.rmse, metrics.mae, metrics.mape, metrics.rmspe)


def generated() -> pd.DataFrame:
    """Three years of kilograms, with busy weekends, a yearly wave and a few days closed."""
    random, days = np.random.default_rng(0), pd.date_range("2020-07-01", "2023-06-30")
    sizes = {
        "greens": 180,
        "peppers": 85,
        "mushrooms": 70,
        "brassicas": 40,
        "roots": 35,
        "beans": 20,
    }
    frames = []
    for name, size in sizes.items():
        year = 1 + 0.4 * np.sin(2 * np.pi * (np.arange(len(days)) / 365 + random.random()))
        sales = (
            size
            * year
            * np.where(days.day_of_week > 4, 1.4, 1)
            * random.lognormal(0, 0.15, len(days))
        )
        frames.append(pd.DataFrame({"unique_id": name, "ds": days, "y": sales}))
    return pd.concat(frames).sample(frac=0.99, random_state=0)


def main(options: harness.Options, figure: Figure) -> None:
    found = harness.all_series(harness.read(options) if options.file else generated(), options)
    sales = {name: series for name, series in found.items() if series.count() >= MIN_VALUES}
    if not sales:
        raise ValueError(f"this example needs a series of {MIN_VALUES} values, and has none")
    if short := [name for name in found if name not in sales]:
        print(f"Left out, with under {MIN_VALUES} values: {', '.join(short)}")

    values = [torch.tensor(series.to_numpy()) for series in sales.values()]
    training = [each[: int(TRAINING_SHARE * len(each))] for each in values]
    scales = [float(each.nan_to_num().abs().max()) or 1.0 for each in training]
    scaled = torch.cat([each / scale for each, scale in zip(training, scales, strict=True)]).float()
    offsets = torch.tensor([0, *map(len, training)]).cumsum(0)

    stack = [layers.RNN(8, "relu", biases=1), layers.Last(), layers.Dense(1)]
    # With one initialisation for all, a category's result does not depend on the other categories.
    fleet = te.stack([te.Network(WINDOW, stack, start="keras", seed=options.seed)] * len(sales))
    with harness.timed(f"{len(fleet):,} models of {fleet.weights.shape[1]} weights"):
        fit = te.train(
            fleet, scaled, offsets=offsets, epochs=options.epochs, eps=1e-7, seed=options.seed
        )

    grid = figure.add_gridspec((min(len(sales), MAX_PLOTTED) + 1) // 2, min(len(sales), 2))
    print("One step ahead on the last quarter. MAPE and RMSPE are in %, without days of no sales.")
    print(" " * 14 + "".join(f"{score.__name__.upper():>11}" for score in (*SCORES, metrics.mase)))
    for row, (name, series) in enumerate(sales.items()):
        print(f"{row + 1}. {name}")
        if fit.status[row] != "trained":
            print(f"  no forecast: training ended as {fit.status[row]!r}")
            continue
        network = fit.network[row].requires_grad_(False)
        split, scale = len(training[row]), scales[row]
        history, actual = torch.tensor(series.ffill().to_numpy()), values[row][split:]
        origins, inputs = torch.arange(split, len(history)), (history / scale).float()[None]
        one_step = te.rollout(network, inputs, 1, origins=origins).flatten() * scale
        week = te.rollout(network, inputs, HORIZON)[0] * scale

        for label, forecast in ("RNN", one_step), ("last value", history[origins - 1]):
            scores = [score(actual, forecast) for score in SCORES]
            scores.append(metrics.mase(actual, forecast, training[row]))
            print(f"  {label:12}" + "".join(f" {score:10.3f}" for score in scores))
        print(f"  next {HORIZON}:     " + "".join(f" {value:8.1f}" for value in week))

        if row < MAX_PLOTTED:
            axes, steps = figure.add_subplot(grid[row]), np.arange(1 - len(actual), 1)
            axes.plot(steps, actual, ".-", color="0.6", markersize=2, label="actual")
            axes.plot(steps, one_step, label="one step ahead")
            axes.plot(range(1, HORIZON + 1), week, "C3", label=f"next {HORIZON}")
            axes.set_xlabel(f"steps after {series.index[-1]}".removesuffix(" 00:00:00"))
            harness.title(axes, name, f"series {row + 1}")
    if not figure.axes:
        raise ValueError("none of the first series could be trained")
    figure.axes[0].legend()


if __name__ == "__main__":
    harness.run(main, harness.command_line(__doc__, epochs=300))

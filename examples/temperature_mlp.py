"""Two MLPs predict a day's temperature from the other columns of its row.

The file has a row for each day. The target is `actual`, unless --target-col names another.
"""

import harness
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import tsengine as te
from tsengine import layers

TRAINING_SHARE, MIN_ROWS, MAX_CATEGORIES, PLOTTED_COLUMNS = 0.75, 20, 50, 4


def generated() -> pd.DataFrame:
    """A year of seasonal means in Fahrenheit, with weather that lasts for days."""
    random, days = np.random.default_rng(0), pd.date_range("2015-12-30", "2016-12-31")
    average = 61 - 16 * np.cos(2 * np.pi * (np.arange(len(days)) - 15) / 366)
    actual = pd.Series(
        average + np.convolve(random.normal(0, 4, len(days) + 7), 0.7 ** np.arange(8), "valid")
    ).round()
    frame = pd.DataFrame({"ds": days, "y": actual, "week": days.day_name()})
    frame = frame.assign(temp_2=actual.shift(2), temp_1=actual.shift(1), average=average)
    return frame.assign(friend=average + random.uniform(-20, 20, len(days))).dropna()


def load(options: harness.Options) -> pd.DataFrame:
    frame = harness.read(options, target_col="actual").dropna(subset="y")
    if (count := frame.pop("unique_id").nunique()) > 1:
        raise ValueError(f"this example takes one series, and the file has {count:,}")
    if len(frame) < MIN_ROWS:
        raise ValueError(f"this example needs {MIN_ROWS} rows, and the file has {len(frame)}")
    return frame


def features(rows: pd.DataFrame) -> pd.DataFrame:
    """The date in three columns, the numbers as they are, and text one-hot."""
    for name, column in rows.select_dtypes(exclude="number").items():
        if column.nunique() > MAX_CATEGORIES:
            raise ValueError(
                f"column {name!r} is neither numbers nor a few categories: correct it or remove it"
            )
    inputs = pd.get_dummies(
        rows.reset_index(), columns=rows.select_dtypes(exclude="number").columns.tolist()
    )
    times = inputs.pop("ds")
    if isinstance(rows.index, pd.DatetimeIndex):
        inputs = inputs.assign(year=times.dt.year, month=times.dt.month, day=times.dt.day)
    if inputs.empty:
        raise ValueError("the file has no dates and no other columns to predict from")
    return inputs.astype(float)


def main(options: harness.Options, figure: Figure) -> None:
    frame = load(options) if options.file else generated()
    rows = frame.set_index("ds").sort_index(kind="stable")
    actual = rows.pop("y")
    inputs, split = features(rows), int(TRAINING_SHARE * len(rows))

    # Only training rows set the scale. A constant column, such as the year, is just centred.
    seen = inputs.iloc[:split]
    center, scale = seen.mean().fillna(0), seen.std(ddof=0).where(seen.nunique() > 1, 1)
    x, y = torch.tensor(inputs.fillna(center).to_numpy()), torch.tensor(actual.to_numpy())
    front = [layers.Scale(center.tolist(), scale.tolist()), layers.Flatten()]
    size, seed, epochs = x.shape[1], options.seed, options.epochs
    predictions = {}

    stack = [*front, layers.Dense(128, "relu"), layers.Dense(1)]
    untrained = te.Network(1, stack, channels=size, start=1.0, seed=seed, dtype=torch.float64)
    with harness.timed(f"the ReLU network on {split:,} rows of {size} inputs"):
        data = x[:split], y[:split]
        fit = te.train(
            untrained, data, steps=epochs, batch_size=None, optimizer="sgd", shuffle=False
        )
    predictions["ReLU, descent"] = harness.trained(fit)(x)[:, 0]

    stack = [*front, layers.Dense(128, "sigmoid"), layers.Dense(1)]
    untrained = te.Network(1, stack, channels=size, seed=seed)
    with harness.timed("the sigmoid network"):
        data = x[:split].float(), y[:split].float()
        fit = te.train(untrained, data, epochs=epochs, batch_size=16, seed=seed)
    predictions["sigmoid, Adam"] = harness.trained(fit)(x.float())[:, 0]
    predictions["previous row"] = torch.cat([y[:1], y[:-1]])

    print(f"On the first {split:,} rows, and on the last {len(y) - split:,}:")
    for name, predicted in predictions.items():
        fitted, test = (te.metrics.mse(y[part], predicted[part]) for part in np.s_[1:split, split:])
        mae = te.metrics.mae(y[split:], predicted[split:])
        print(f"  {name:15}training MSE {fitted:8.3f}  test MSE {test:8.3f}  test MAE {mae:7.3f}")

    grid = figure.add_gridspec(2, PLOTTED_COLUMNS, height_ratios=[1, 2])
    numbers = rows.select_dtypes("number").iloc[:, :PLOTTED_COLUMNS]
    for place, (label, column) in enumerate(numbers.items()):
        axes = figure.add_subplot(grid[0, place])
        axes.plot(column)
        axes.tick_params("x", rotation=90)
        harness.title(axes, str(label), f"input {place + 1}")
    axes = figure.add_subplot(grid[1, :])
    axes.plot(actual, "k.", label="actual")
    for (name, predicted), style in zip(predictions.items(), ("C0", "C3", "C7:"), strict=True):
        axes.plot(actual.index, predicted, style, label=name)
    axes.axvspan(actual.index[split], actual.index[-1], color="0.93", zorder=0, label="test")
    axes.set(title="Actual and predicted")
    axes.legend()


if __name__ == "__main__":
    harness.run(main, harness.command_line(__doc__, epochs=1000, grid=False))

"""An MLP on four lags forecasts one step well, and drifts once it is fed its own forecasts.

The file holds one series, which is not scaled.
"""

import harness
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import tsengine as te
from tsengine import layers

WINDOW, TRAINING_SHARE, HORIZONS = 4, 0.6, (1, 4, 16, 64)


def generated() -> pd.DataFrame:
    """A sine with noise of variance 0.04. An MSE well under that would mean leakage."""
    times = np.arange(1, 1001)
    noise = np.random.default_rng(0).normal(0, 0.2, len(times))
    return pd.DataFrame({"ds": times, "y": np.sin(0.01 * times) + noise})


def main(options: harness.Options, figure: Figure) -> None:
    frame = harness.read(options) if options.file else generated()
    series = harness.one_series(frame, options, min_values=3 * HORIZONS[-1])
    values = torch.tensor(series.to_numpy(), dtype=torch.float32)
    history = torch.tensor(series.ffill().to_numpy(), dtype=torch.float32)[None]
    length, seed = len(values), options.seed
    split = int(TRAINING_SHARE * length) + WINDOW

    stack = [layers.Flatten(), layers.Dense(10, "relu"), layers.Dense(1)]
    untrained = te.Network(WINDOW, stack, start="xavier", seed=seed)
    with harness.timed(f"{untrained.weights.numel()} weights on {split:,} values"):
        seen, epochs = values[None, :split], options.epochs
        fit = te.train(
            untrained, seen, epochs=epochs, batch_size=16, lr=0.01, reduction="sum", seed=seed
        )
    network = harness.trained(fit)

    one_step = te.rollout(network, history, 1, origins=torch.arange(WINDOW, length)).flatten()
    free_run = te.rollout(network, history[:, :split], length - split)[0]
    origins = torch.arange(WINDOW, length - HORIZONS[-1] + 1)
    ahead = te.rollout(network, history, HORIZONS[-1], origins=origins)[0]  # [origins, steps]

    def report(
        name: str, times: torch.Tensor, forecast: torch.Tensor, origin: torch.Tensor
    ) -> None:
        naive = history[0, origin - 1].expand_as(forecast)
        mse, baseline = (te.metrics.mse(values[times], each) for each in (forecast, naive))
        print(f"  {name:16}MLP {mse:10.4f}  last value {baseline:10.4f}")

    test, unseen = torch.arange(split, length), origins >= split
    print(f"MSE on the last {len(test):,} values:")
    report("one step", test, one_step[test - WINDOW], test)
    report("free run", test, free_run, test[0])
    for k in HORIZONS[1:]:
        report(f"{k} steps ahead", origins[unseen] + k - 1, ahead[unseen, k - 1], origins[unseen])

    top, bottom = figure.subplots(2, sharex=True)
    for axes in top, bottom:
        axes.plot(series, color="0.75", label="actual")
        axes.axvspan(series.index[split], series.index[-1], color="0.95", zorder=0, label="test")
    top.plot(series.index[WINDOW:], one_step, label="one step")
    top.plot(series.index[split:], free_run, "C3", label="free run")
    for k in HORIZONS:
        bottom.plot(series.index[origins.numpy() + k - 1], ahead[:, k - 1], label=f"k = {k}")
    top.set(title="One step from true inputs, and a free run from the end of the training part")
    bottom.set(title=f"k steps ahead, from each of {len(origins):,} origins")
    top.legend()
    bottom.legend()


if __name__ == "__main__":
    harness.run(main, harness.command_line(__doc__, epochs=5))

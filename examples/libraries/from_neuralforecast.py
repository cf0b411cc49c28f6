"""Forecasts and backtests a trained neuralforecast LSTM and NHITS on the engine."""

from statistics import NormalDist

import comparison
from comparison import HORIZON, ORIGINS, SERIES, TRAINING_LENGTH, WINDOW, Floats, compare

# isort: split
import numpy as np
import pandas as pd
import torch
from neuralforecast import NeuralForecast
from neuralforecast.models import LSTM, NHITS
from torch import Tensor

import tsengine as te


def center_and_scale(scaler_type: str, x: Tensor) -> tuple[Tensor | float, Tensor | float]:
    """Of each window. The library's scalers call nanmean and nanmedian, which do not import."""
    if scaler_type == "identity":
        return 0.0, 1.0
    center, scale = x.mean(1, keepdim=True), x.std(1, correction=0, keepdim=True)
    if scaler_type == "robust":
        center = x.median(1, keepdim=True).values
        deviation = (x - center).abs().median(1, keepdim=True).values
        scale = deviation.where(deviation > 0, NormalDist().inv_cdf(0.75) * scale)
    elif scaler_type != "standard":
        raise ValueError(f"{scaler_type=}: this example has identity, standard and robust")
    return center, scale.where(scale > 0, 1.0) + 1e-6


def to_network(model: LSTM | NHITS) -> te.Network:
    """A network from a window to the next `model.h` values, with the model's scaler inside."""
    if model.RECURRENT or model.loss.outputsize_multiplier != 1:
        raise ValueError("this example takes direct point forecasts, which are the default")

    def forecast(module: LSTM | NHITS, x: Tensor) -> Tensor:
        center, scale = center_and_scale(module.scaler.scaler_type, x)
        batch = {"insample_y": (x - center) / scale, "insample_mask": torch.ones_like(x)}
        y: Tensor = module(batch | dict.fromkeys(["futr_exog", "hist_exog", "stat_exog"]))
        return y * scale + center

    example = torch.rand(8, model.input_size, 1)
    return te.from_torch(model, example, call=forecast).requires_grad_(False)


def run(model: LSTM | NHITS, frame: pd.DataFrame) -> None:
    forecaster, name = NeuralForecast([model], freq=1), repr(model)
    forecaster.fit(frame[frame["ds"] < TRAINING_LENGTH])

    network = to_network(forecaster.models[0])  # `fit` trains a copy of the model

    def history() -> Floats:
        return frame["y"].to_numpy(np.float32).reshape(SERIES, -1)

    origins = range(TRAINING_LENGTH, TRAINING_LENGTH + ORIGINS)
    compare(
        f"{name} predict",
        lambda: forecaster.predict(frame),
        lambda: te.rollout(network, history(), HORIZON),
        lambda forecasts: forecasts[name],
    )
    compare(
        f"{name} backtest",
        lambda: forecaster.cross_validation(frame, n_windows=ORIGINS, use_fitted=True),
        lambda: te.rollout(network, history(), HORIZON, origins=origins),
        lambda forecasts: forecasts[name],
    )


if __name__ == "__main__":
    values = comparison.hourly_series()
    ids, times = np.indices(values.shape).reshape(2, -1)
    frame = pd.DataFrame({"unique_id": ids, "ds": times, "y": values.ravel()})
    options = comparison.TRAINER | {
        "h": HORIZON,
        "input_size": WINDOW,
        "max_steps": comparison.TRAINING_STEPS,
        "windows_batch_size": 32,
        "valid_batch_size": SERIES,
    }
    run(LSTM(encoder_hidden_size=32, decoder_hidden_size=32, alias="LSTM-32", **options), frame)
    run(LSTM(inference_windows_batch_size=256, **options), frame)  # faster than its default
    run(NHITS(scaler_type="standard", **options), frame)

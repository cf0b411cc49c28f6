"""Forecasts and backtests a trained darts RNNModel and TCNModel on the engine."""

import comparison
from comparison import HORIZON, ORIGINS, TRAINING_LENGTH, WINDOW, Floats, compare

# isort: split
import numpy as np
import torch
from darts import TimeSeries
from darts.dataprocessing.transformers import Scaler
from darts.models import RNNModel, TCNModel
from darts.utils.data.torch_datasets.utils import ModuleStage, PLModuleInput
from torch import Tensor, nn

import tsengine as te

BATCH_SIZE = 1024  # for darts' predictions, which are slower at its default of 32


def to_network(model: RNNModel | TCNModel, horizon: int) -> te.Network:
    """A network from a window of scaled values to the next `horizon`, or a TCNModel's chunk."""
    if model.likelihood is not None or model.output_chunk_shift:
        raise ValueError("this example takes point forecasts that start right after the window")

    def forecast(module: nn.Module, x: Tensor) -> Tensor:
        """A TCNModel gives a chunk at once. An RNNModel gives a step, and hands on its state."""
        chunks, state = [], None
        for _ in range(horizon if isinstance(model, RNNModel) else 1):
            output = module(PLModuleInput(past_target=x, state=state, stage=ModuleStage.PREDICT))
            x, state = output.prediction[..., 0], output.state
            chunks.append(x)
        return torch.cat(chunks, dim=1)

    example = torch.rand(8, model.input_chunk_length, 1)
    return te.from_torch(model.model, example, call=forecast).requires_grad_(False)


def center_and_scale(scaler: Scaler, count: int) -> tuple[Floats, Floats]:
    """Of each series, [count, 1]. An affine scaler is known by what 0 and 1 stand for."""
    ends = scaler.inverse_transform([TimeSeries.from_values(np.array([0.0, 1.0]))] * count)
    zero, one = np.hsplit(to_array(ends), 2)
    return zero.astype(np.float32), (one - zero).astype(np.float32)


def to_array(series: list[TimeSeries]) -> Floats:
    """[series, time], of univariate series of one length."""
    return np.stack([one.values(copy=False)[:, 0] for one in series])


def run(model: RNNModel | TCNModel, series: list[TimeSeries]) -> None:
    scaler = Scaler()
    model.fit(scaler.fit_transform([one[:TRAINING_LENGTH] for one in series]))

    network = to_network(model, HORIZON)
    center, scale = center_and_scale(scaler, len(series))

    def on_engine(origins: range) -> Floats:
        """[series, origins, HORIZON]"""
        history = (to_array(series) - center) / scale
        forecasts: Floats = te.rollout(network, history, HORIZON, origins=origins)
        return forecasts * scale[..., None] + center[..., None]

    def predict() -> object:
        scaled = model.predict(HORIZON, scaler.transform(series), batch_size=BATCH_SIZE)
        return scaler.inverse_transform(scaled)

    def backtest() -> object:
        return model.historical_forecasts(
            series,
            start=TRAINING_LENGTH,
            forecast_horizon=HORIZON,
            retrain=False,
            last_points_only=True,  # its fastest form
            data_transformers={"series": scaler},
            predict_kwargs={"batch_size": BATCH_SIZE},
        )

    name, end = type(model).__name__, len(series[0])
    origins = range(TRAINING_LENGTH, TRAINING_LENGTH + ORIGINS)
    compare(f"{name} predict", predict, lambda: on_engine(range(end, end + 1)), to_array)
    compare(f"{name} backtest", backtest, lambda: on_engine(origins)[..., -1], to_array)


if __name__ == "__main__":
    series = [TimeSeries.from_values(values) for values in comparison.hourly_series()]
    options = {
        "input_chunk_length": WINDOW,
        "n_epochs": 1,
        "optimizer_kwargs": {"lr": 0.01},
        "random_state": 0,
        "pl_trainer_kwargs": comparison.TRAINER | {"max_steps": comparison.TRAINING_STEPS},
    }
    run(RNNModel(model="LSTM", training_length=WINDOW + HORIZON, **options), series)
    run(TCNModel(output_chunk_length=HORIZON, **options), series)

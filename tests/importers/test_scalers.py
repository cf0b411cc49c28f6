import numpy as np
import pytest
import torch
from torch import nn

import tsengine as te
from tests.importers.forecasters import Custom, last_step, lstm
from tsengine.importers.scalers import as_scale


class Fitted:
    """What the importer sees of a scikit-learn scaler."""

    def __init__(self, columns, transform):
        self.n_features_in_, self.transform = columns, transform


def test_a_multivariate_lstm_rolls_out_in_original_units():
    torch.manual_seed(0)
    center, scale = np.array([100.0, -3.0, 0.0]), np.array([20.0, 0.5, 7.0])
    scaler = Fitted(3, lambda rows: (rows - center) / scale)
    module = Custom(last_step, rnn=lstm(3), fc=nn.Linear(4, 1)).double()
    scaled = torch.randn(5, 6, 3, dtype=torch.float64)
    history = torch.from_numpy(scaled.numpy() * scale + center)
    network = te.from_torch(module, scaled, scaler=scaler, roles=["past", "target", "past"])

    for _ in range(4):
        row = scaled[:, -1:].clone()
        row[..., 1] = module(scaled[:, -6:]).detach()
        scaled = torch.cat([scaled, row], dim=1)
    with torch.no_grad():
        forecasts = te.rollout(network, history, 4)
    torch.testing.assert_close(forecasts[..., 0], scaled[:, 6:, 1] * 0.5 - 3)


def test_a_pair():
    module, x = nn.Linear(6, 1), torch.randn(4, 6)
    network = te.from_torch(module, x, scaler=(2.0, 5.0))
    torch.testing.assert_close(network(x * 5 + 2), module(x) * 5 + 2)


@pytest.mark.parametrize(
    ("center", "scale"), [(0, 1), (5, -2), (1e9, 3), (3e17, 1e17), (1e-12, 1e-13), (0, 1e12)]
)
def test_measures_a_scaler_of_any_size(center, scale):
    layer = as_scale(Fitted(1, lambda rows: rows * (1 / scale) - center / scale), channels=2)
    np.testing.assert_allclose([layer.center, layer.scale], [[center], [scale]], rtol=1e-12)


@pytest.mark.parametrize(
    ("scaler", "error", "message"),
    [
        (Fitted(2, np.log1p), ValueError, "must compute"),
        (Fitted(2, lambda rows: np.clip(rows / 9, 0, 1)), ValueError, "must compute"),
        (Fitted(2, lambda rows: rows[:, ::-1]), ValueError, "must compute"),
        (Fitted(2, np.zeros_like), ValueError, "must compute"),
        (Fitted(2, lambda rows: rows[:, :1]), ValueError, "must keep the shape"),
        (Fitted(3, np.negative), ValueError, "fitted on 3 columns"),
        ("standard", TypeError, "scaler must be a pair"),
    ],
)
def test_refuses_what_is_not_a_scaling(scaler, error, message):
    with pytest.raises(error, match=message):
        as_scale(scaler, channels=2)

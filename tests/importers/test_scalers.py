import numpy as np
import pytest
import torch
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from torch import nn

import tsengine as te
from tests.importers.forecasters import Custom, last_step, lstm
from tsengine.importers.scalers import center_and_scale

ROLES = ["past", "target", "past"]


class Fitted:
    """What the importer sees of a scikit-learn scaler."""

    def __init__(self, columns, transform):
        self.n_features_in_, self.transform = columns, transform


def table():
    return np.random.default_rng(0).normal([100, -3, 0], [20, 0.5, 7], size=(30, 3))


def check_rollout(module, scaler, to_original, **options):
    """Against the loop that a user would write, which scales each window anew."""
    series = table().reshape(5, 6, 3)
    history = torch.tensor(series)
    network = te.from_torch(module, history, scaler=scaler, roles=ROLES, **options)
    with torch.no_grad():
        while series.shape[1] < 12:
            scaled = scaler.transform(series[:, -6:].reshape(-1, 3)).reshape(5, 6, 3)
            forecast = to_original(module(torch.tensor(scaled)).numpy())
            rows = series[:, -1:].repeat(forecast.shape[1], axis=1)
            rows[..., 1] = forecast
            series = np.concatenate([series, rows], axis=1)
        np.testing.assert_allclose(te.rollout(network, history, 6)[..., 0], series[:, 6:, 1])


@pytest.mark.parametrize("kind", [StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler])
def test_a_multivariate_lstm_with_one_target_rolls_out_in_original_units(kind):
    scaler = kind().fit(table())
    module = Custom(last_step, rnn=lstm(3), fc=nn.Linear(4, 1)).double()
    check_rollout(module, scaler, lambda y: scaler.inverse_transform(y.repeat(3, axis=1))[:, 1:2])


@pytest.mark.parametrize(("horizon", "end"), [(1, nn.Identity()), (3, nn.Sigmoid())])
def test_the_target_has_a_scaler_of_its_own(horizon, end):
    target_scaler = MinMaxScaler().fit(table()[:, 1].reshape(-1, horizon))
    module = Custom(last_step, rnn=lstm(3), fc=nn.Sequential(nn.Linear(4, horizon), end)).double()
    scaler = StandardScaler().fit(table())
    check_rollout(module, scaler, target_scaler.inverse_transform, target_scaler=target_scaler)


def test_a_target_scaler_repeats_for_each_step():
    module, x = nn.Sequential(nn.Flatten(), nn.Linear(8, 6)), torch.randn(5, 4, 2)
    center, scale = torch.tensor([1.0, -2.0]), torch.tensor([3.0, 0.5])
    network = te.from_torch(module, x, target_scaler=(center, scale))
    torch.testing.assert_close(network(x).view(5, 3, 2), module(x).view(5, 3, 2) * scale + center)
    with pytest.raises(ValueError, match=r"target_scaler has 3 columns.* needs 1 or 2 or 6"):
        te.from_torch(module, x, target_scaler=StandardScaler().fit(table()))


def test_a_pair():
    module, x = nn.Linear(6, 1), torch.randn(4, 6)
    network = te.from_torch(module, x, scaler=(2.0, 5.0))
    torch.testing.assert_close(network(x * 5 + 2), module(x) * 5 + 2)


@pytest.mark.parametrize(
    ("center", "scale"), [(0, 1), (5, -2), (1e9, 3), (3e17, 1e17), (1e-12, 1e-13), (0, 1e12)]
)
def test_probes_a_scaler_of_any_magnitude(center, scale):
    scaler = Fitted(1, lambda rows: rows * (1 / scale) - center / scale)
    measured = center_and_scale("scaler", scaler, (2,))
    np.testing.assert_allclose(measured, [[center], [scale]], rtol=1e-12)


@pytest.mark.parametrize(
    ("scaler", "error", "message"),
    [
        (Fitted(2, np.log1p), ValueError, "must compute"),
        (MinMaxScaler(clip=True).fit(table()[:, :2]), ValueError, "must compute"),
        (Fitted(2, lambda rows: rows[:, ::-1]), ValueError, "must compute"),
        (Fitted(2, np.zeros_like), ValueError, "must compute"),
        (Fitted(2, lambda rows: rows[:, :1]), ValueError, "must keep the shape"),
        (Fitted(3, np.negative), ValueError, "has 3 columns"),
        ((0, [1, 0]), ValueError, "its scale not zero"),
        ("standard", TypeError, "scaler must be a pair"),
    ],
)
def test_rejects_a_scaler_that_is_not_affine(scaler, error, message):
    with pytest.raises(error, match=message):
        center_and_scale("scaler", scaler, (2,))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.forecast.tables import long, noise
from tsengine.data import to_panel
from tsengine.forecast.models.classical import METHODS
from tsengine.forecast.preprocess.context_builder import History

STEPS, PATTERN = np.arange(68), np.resize([0.5, 1.0, 1.6, 0.9], 68)


def forecast(method, *series, season=4, h=8, width=60):
    panel = to_panel(long(dict(enumerate(series))))
    context = History(panel, season).context(np.arange(len(panel)), panel.ends, width)
    return METHODS[method](context, h, season)


@pytest.mark.parametrize(
    ("method", "y"),
    [
        ("seasonal_naive", 10 * PATTERN),
        ("seasonal_mean", 10 * PATTERN),
        ("drift", 10 * PATTERN + 2 * STEPS),
        ("growth", PATTERN * 1.05**STEPS),
        ("smoothing", 10 * PATTERN),
        ("smoothing", 10 * PATTERN - 20),
        ("theta", 10 * PATTERN),
        ("damped", 10 * PATTERN),
        ("naive", 1.0 * (STEPS > 58)),
        ("level", 1.0 * (STEPS > 40)),
        ("recent_mean", 1.0 * (STEPS > 40)),
    ],
)
def test_each_method_continues_the_series_that_it_models(method, y):
    assert forecast(method, y[:60])[0] == pytest.approx(y[60:])


def test_theta_follows_half_of_a_trend_and_the_damped_method_lets_it_fade():
    line = 100 + 2.0 * STEPS[:60]
    assert np.diff(forecast("theta", line, season=1)[0]) == pytest.approx([1] * 7)
    rises = np.diff(forecast("damped", line, season=1)[0])
    assert rises == pytest.approx(2 * 0.95 ** np.arange(2, 9), rel=0.1)


def test_smoothing_finds_the_mean_of_skewed_noise_and_on_logarithms_the_median():
    rows = np.exp(noise(200, 60))
    assert forecast("smoothing", *rows, season=1).mean() == pytest.approx(np.exp(0.5), rel=0.05)
    assert forecast("log_smoothing", *rows, season=1).mean() == pytest.approx(1, rel=0.05)


@given(st.sampled_from(sorted(METHODS)), st.integers(1, 80), st.integers(0, 2**31))
def test_a_forecast_scales_with_its_series_and_ignores_its_neighbours(method, length, seed):
    y = 50 + 5 * noise(70, seed=seed)
    other = np.where(noise(length, seed=seed) > 1, np.nan, noise(length, seed=seed + 1))
    alone = forecast(method, y)
    assert np.array_equal(forecast(method, y, np.append(1, other))[:1], alone)
    assert forecast(method, 1024 * y) == pytest.approx(1024 * alone)

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tsengine import metrics

ACTUAL, FORECAST = [10, 0, np.nan, 20], [12, 0, 99, 15]
POINT_SCORES = {
    "mae": 7 / 3,
    "bias": -1,
    "mse": 29 / 3,
    "rmse": (29 / 3) ** 0.5,
    "mape": 22.5,
    "rmspe": 100 * ((0.2**2 + 0.25**2) / 2) ** 0.5,
    "smape": 200 * (2 / 22 + 5 / 35) / 3,
    "wape": 100 * 7 / 30,
}


@pytest.mark.parametrize(("name", "expected"), POINT_SCORES.items())
def test_each_metric_on_a_worked_example(name, expected):
    score = getattr(metrics, name)
    assert score(ACTUAL, torch.tensor(FORECAST).float().requires_grad_()) == pytest.approx(expected)
    assert score([ACTUAL, ACTUAL], [FORECAST, ACTUAL], axis=1) == pytest.approx([expected, 0])
    assert np.isnan(score([1, 2], [1, np.nan]))
    with pytest.raises(ValueError, match=r"shapes \[4, 1\] and \[4\]"):
        score(np.ones((4, 1)), np.ones(4))


def test_scaled_errors_use_the_training_values():
    training = [1, 5, 3, np.nan, 7, 9]  # two differences at a lag of two: 2 and 4
    assert metrics.mase(ACTUAL, FORECAST, training, season=2) == pytest.approx(7 / 3 / 3)
    assert metrics.rmsse(ACTUAL, FORECAST, training, 2) == pytest.approx((29 / 3 / 10) ** 0.5)


def test_the_pinball_loss_weighs_the_two_sides():
    assert metrics.pinball(ACTUAL, FORECAST, 0.9) == pytest.approx((0.1 * 2 + 0.9 * 5) / 3)
    with pytest.raises(ValueError, match="a fraction"):
        metrics.pinball(ACTUAL, FORECAST, 90)


def test_no_values_give_nan():
    zeros = np.zeros(3)
    scores = [metrics.mase(zeros, zeros, zeros), metrics.mape(zeros, zeros), metrics.mae([], [])]
    assert np.isnan(scores).all()


def test_coverage_includes_the_ends():
    assert metrics.coverage(ACTUAL, [10, 1, 0, 0], [11, 2, 0, 20]) == pytest.approx(200 / 3)


@given(st.integers(0, 2**31), st.floats(1e-3, 1e3))
def test_relative_metrics_are_scale_free(seed, unit):
    y, f, training = np.random.default_rng(seed).normal(size=(3, 9))
    for score in (metrics.mape, metrics.rmspe, metrics.smape, metrics.wape):
        assert score(unit * y, unit * f) == pytest.approx(score(y, f))
    scaled = metrics.mase(unit * y, unit * f, unit * training)
    assert scaled == pytest.approx(metrics.mase(y, f, training))

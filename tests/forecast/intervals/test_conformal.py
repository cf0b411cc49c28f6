import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import tsengine as te
from tests.forecast.tables import long, of, quick, shops
from tsengine.forecast.intervals.conformal import Calibration


def walks(count, length, seed=0):
    generator = np.random.default_rng(seed)
    steps = generator.standard_t(4, (count, length)) * generator.uniform(1, 100, (count, 1))
    return long(dict(enumerate(steps.cumsum(axis=1) - 1e4)))


@pytest.fixture(scope="module")
def fitted():
    table = walks(1000, 66)
    return quick(6, model="linear").fit(table.groupby("unique_id").head(-6)), table


@pytest.mark.parametrize("level", [50, 80, 97.5])
def test_intervals_cover_at_their_level_at_each_horizon(fitted, level):
    forecaster, table = fitted
    both = forecaster.predict(level=level).merge(table)
    parts = (
        both[name].to_numpy().reshape(-1, 6)
        for name in ("y", f"forecast-lo-{level}", f"forecast-hi-{level}")
    )
    deviation = np.sqrt(2 * level * (100 - level) / 1000)  # of the calibration and of this test
    assert te.metrics.coverage(*parts, axis=0) == pytest.approx([level] * 6, abs=3 * deviation)


def test_paths_agree_with_the_intervals_and_are_autocorrelated(fitted):
    forecaster, table = fitted
    one = table[table["unique_id"] == 3].head(60)
    frame, bands = forecaster.simulate(one, paths=4000), forecaster.predict(one, level=80)
    assert list(frame.columns) == ["unique_id", "ds", "path", "forecast"]
    paths = frame["forecast"].to_numpy().reshape(4000, 6)
    inside = (bands["forecast-lo-80"].to_numpy() <= paths) & (
        paths <= bands["forecast-hi-80"].to_numpy()
    )
    assert inside.mean(axis=0) == pytest.approx([0.8] * 6, abs=0.04)
    assert np.corrcoef(paths.T)[4, 5] > 0.8


def test_a_series_paths_depend_on_its_id_and_the_seed(fitted):
    forecaster, table = fitted
    some, one = table[table["unique_id"] < 5], table[table["unique_id"] == 0]
    assert_frame_equal(forecaster.simulate(some, paths=3)[:18], forecaster.simulate(one, paths=3))
    assert not forecaster.simulate(one, paths=3, seed=1).equals(forecaster.simulate(one, paths=3))


def test_a_series_with_many_errors_gets_its_own_width():
    generator = np.random.default_rng(0)
    noise = generator.standard_normal((2, 1500))
    table = long({"noise": noise[0] / np.sqrt(2), "walk": noise[1].cumsum()})  # alike step by step
    forecast = quick(10, model="naive", season_length=1).fit(table).predict(level=80)
    forecast["width"] = forecast["forecast-hi-80"] - forecast["forecast-lo-80"]
    assert of(forecast, "walk", "width").mean() > 1.6 * of(forecast, "noise", "width").mean()


def test_too_few_errors_are_flagged():
    forecaster = quick(model="seasonal_naive").fit(shops(1, 45))
    assert forecaster.report()["calibrated_to"].tolist() == [90]  # 9 errors at the last step
    forecaster.predict(level=90)
    with pytest.warns(UserWarning, match="too few past errors to calibrate the 95% interval"):
        forecaster.predict(level=[80, 95])


@given(
    st.integers(0, 60), st.integers(1, 20), st.booleans(), st.floats(0, 1), st.integers(0, 2**31)
)
def test_intervals_never_cross(count, h, symmetric, absent, seed):
    generator = np.random.default_rng(seed)
    errors = generator.standard_cauchy((count, h)) + generator.normal()
    calibration = Calibration(
        np.where(generator.random((count, h)) < absent, np.nan, errors), symmetric
    )
    low, high = np.stack([calibration.offsets(level) for level in np.linspace(1, 99.9, 40)], axis=1)
    ordered = np.concatenate([low[::-1], high])
    assert (np.diff(ordered, axis=0) >= 0).all()
    assert np.isfinite(calibration.errors_at(generator.standard_normal((3, h)))).all()


@pytest.mark.filterwarnings("ignore:.*too few past errors")
def test_a_gap_before_the_origin_widens_the_intervals():
    table = walks(1, 400)
    table.loc[360:, "y"] = np.nan
    after_gap = quick(model="naive").fit(table).predict(level=50)
    without = quick(model="naive").fit(table[:360]).predict(level=50)
    first = [frame["forecast-hi-50"][0] - frame["forecast"][0] for frame in (after_gap, without)]
    assert first[0] / first[1] == pytest.approx(np.sqrt(41), rel=0.4)


def test_intermittent_intervals_reach_zero_and_their_paths_keep_the_mean():
    generator = np.random.default_rng(0)
    rates = np.exp(generator.uniform(-3, 0, 100))
    forecaster = quick().fit(
        long({n: generator.poisson(rate, 100) for n, rate in enumerate(rates)})
    )
    forecast = forecaster.predict(level=80)
    assert not forecast["forecast-lo-80"].any()
    simulated = forecaster.simulate(paths=200)["forecast"].mean()
    assert simulated == pytest.approx(forecast["forecast"].mean(), rel=0.02)

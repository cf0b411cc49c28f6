"""No backtest or calibration uses what a model has seen."""

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import tsengine as te
from tests.forecast.tables import as_if_trained, long, own_network, quick, shops
from tsengine import layers

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*too few past errors")

NOISE = 10 * np.random.default_rng(0).standard_normal(300)
SEEN = 240  # values, of which the last is on 2023-08-28


@pytest.fixture(scope="module")
def memorised():
    network = te.Network(7, [layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(1)])
    return te.train(network, torch.tensor(NOISE[:SEEN]), steps=3000, lr=0.01).network


def test_a_trained_network_gives_only_point_forecasts_until_its_training_is_dated(tmp_path):
    forecaster = te.Forecaster(7, model=as_if_trained(own_network())).fit(table := shops())
    forecaster.save(tmp_path / "model")
    assert forecaster.predict()["forecast"].notna().all()
    for call in (
        lambda: forecaster.backtest(table),
        lambda: forecaster.predict(level=80),
        lambda: forecaster.predict(quantiles=0.9),
        forecaster.simulate,
        lambda: te.Forecaster.load(tmp_path / "model").predict(table, level=80),
    ):
        with pytest.raises(te.InputError, match=r'trained_until="TIME".*trained_until="never"'):
            call()


def test_only_later_cutoffs_are_scored(memorised):
    table = long({"a": NOISE})
    forecaster = te.Forecaster(1, model=memorised, trained_until="2023-08-28")
    with pytest.warns(UserWarning, match="only 60 of 200 cutoffs are scored"):
        result = forecaster.backtest(table, 200)
    assert result.frame()["cutoff"].min() == pd.Timestamp("2023-08-28")
    assert result.scores()["mae"][0] > 8  # the best possible
    with pytest.raises(te.InputError, match="later than every cutoff"):
        forecaster.backtest(table[:SEEN])


def test_only_later_errors_calibrate(memorised):
    def width(table, until):
        forecaster = te.Forecaster(1, model=memorised, trained_until=until).fit(table)
        return np.ptp(forecaster.predict(level=50).filter(like="50").to_numpy())

    table = long({"a": NOISE[: SEEN + 15]})
    assert width(table, "never") < 10 < width(table, "2023-08-28")  # 13.5 is right


def test_a_date_alone_includes_the_whole_day():
    table = long({"a": NOISE[:72] + 50}, "h")
    forecaster = te.Forecaster(1, model=as_if_trained(own_network()), trained_until="2023-01-02")
    with pytest.warns(UserWarning, match="only 24 of 40"):
        forecaster.backtest(table, 40)


def test_as_of_inside_the_fit_is_refused(tmp_path):
    table = shops(2)
    quick(model="theta", as_of="2023-03-20").fit(table).save(tmp_path / "model")
    loaded = te.Forecaster.load(tmp_path / "model")
    with pytest.raises(te.InputError, match='pass as_of="2023-03-20" or later'):
        loaded.predict(table, as_of="2023-03-19")
    assert loaded.predict(table, as_of="2023-03-20")["ds"].min() == pd.Timestamp("2023-03-21")


def test_only_a_history_that_was_cut_off_gives_a_warning():
    table = shops(3)
    table = table[(table["unique_id"] != "s0") | (table["ds"] < "2023-03-01")]
    forecaster = quick(model="theta").fit(table)
    assert_frame_equal(
        forecaster.predict(table[table["unique_id"] == "s0"]), forecaster.predict()[:7]
    )
    forecaster.predict(long({"other": NOISE[:40]}))
    with pytest.warns(UserWarning, match="end earlier here than in the fit.* 2023-03-31"):
        forecaster.predict(table[table["ds"] < "2023-03-15"])


def test_a_fitted_forecaster_is_backtested_only_after_its_training():
    table = shops(2)
    fitted = quick(model="linear", as_of="2023-03-17").fit(table)
    frame = te.compare(table, {"old": fitted}, h=7, n_windows=2).frame()
    assert frame["old"][:7].tolist() == fitted.predict()["forecast"][:7].tolist()
    with pytest.raises(te.InputError, match="answer at 1 of 3 cutoffs: pass n_windows=2"):
        te.compare(table, {"old": fitted}, h=7, n_windows=3)

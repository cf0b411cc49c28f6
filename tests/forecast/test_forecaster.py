import matplotlib.pyplot as plt
import pandas as pd
import polars as pl
import pytest
import torch
from pandas.testing import assert_frame_equal
from utilsforecast.evaluation import evaluate
from utilsforecast.losses import mae
from utilsforecast.plotting import plot_series

import tsengine as te
from tests.forecast.tables import explosive, long, of, own_network, promotions, quick, shops
from tsengine.data import to_panel
from tsengine.model_names import CLASSICAL_METHODS


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_frames_keep_their_library_and_work_with_utilsforecast(library):
    table = library(shops(3))
    forecaster = quick(model="mlp").fit(table)
    forecast = forecaster.predict(level=[95, 80])
    ends = ["forecast-lo-95", "forecast-lo-80", "forecast-hi-80", "forecast-hi-95"]
    assert list(forecast.columns) == ["unique_id", "ds", "forecast", *ends]
    backtest = forecaster.backtest(table, 2)
    assert list(backtest.frame().columns) == ["unique_id", "ds", "cutoff", "forecast", "y"]
    for frame in (forecast, forecaster.report(), backtest.scores(), backtest.scores("series")):
        assert type(frame) is type(table)
    by_cutoff = evaluate(backtest.frame(), [mae])["forecast"].to_numpy()
    assert by_cutoff.mean() == pytest.approx(backtest.scores()["mae"][0])
    plt.close(figure := plot_series(table, forecast, level=[80, 95]))
    assert len(figure.axes) >= 3


def test_a_ready_panel_can_replace_its_frame():
    past, future = promotions()
    options = {"model": "linear", "inputs": "promo"}
    by_frame, by_panel = quick(**options).fit(past), quick(**options)
    panel = to_panel(past, by_panel.table)
    known = panel.future_inputs(future, 7)
    got = by_panel.fit(panel).predict(panel, future=known)
    assert_frame_equal(got, by_frame.predict(future=future), check_exact=True)
    assert_frame_equal(by_panel.simulate(panel, future=known), by_frame.simulate(future=future))
    assert_frame_equal(by_panel.cross_validation(panel), by_frame.cross_validation(past))
    with pytest.raises(ValueError, match=r"future= must have the shape \(8, 7, 1\)"):
        by_panel.predict(panel, future=known[1:])
    with pytest.raises(ValueError, match="needs the fitted inputs="):
        by_panel.predict(to_panel(shops(1)), future=known)
    with pytest.raises(ValueError, match="another time grid"):
        by_panel.predict(to_panel(long({"a": range(9)}, "W")))
    with pytest.raises(ValueError, match="as_of= needs the history"):
        by_panel.predict(panel, as_of="2023-03-01")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"h": 0}, ValueError, "h= must be at least 1"),
        ({"h": 10**9}, ValueError, "h= is limited to 10,000"),
        ({"h": 7.0}, TypeError, "must be an integer"),
        ({"model": "arima"}, ValueError, "model= must be one of"),
        ({"model": torch.nn.Linear(3, 1)}, TypeError, "from_torch"),
        ({"model": "naive", "members": 3}, ValueError, 'members= does not apply to model="naive"'),
        ({"model": "naive", "inputs": "x"}, ValueError, "do not apply"),
        ({"retrain": True}, ValueError, "retrain= does not apply"),
        ({"point": "mode"}, ValueError, "point= must be one of"),
        ({"model": own_network(), "inputs": "x"}, ValueError, "must have the roles"),
        ({"model": te.stack([explosive()] * 2)}, ValueError, "no ids to join series by"),
        ({"model": explosive(), "per_series": True}, ValueError, "only with retrain=True"),
    ],
)
def test_refused_settings(options, error, message):
    with pytest.raises(error, match=message):
        te.Forecaster(**{"h": 7} | options)


def test_refused_calls():
    forecaster = quick(model="naive")
    with pytest.raises(RuntimeError, match="not fitted yet"):
        forecaster.predict()
    forecaster.fit(shops(1))
    with pytest.raises(ValueError, match=r"level= takes percentages .* got 0\.95"):
        forecaster.predict(level=[0.95])
    with pytest.raises(ValueError, match="has no inputs="):
        forecaster.predict(future=shops(1))
    with pytest.raises(MemoryError):
        forecaster.simulate(paths=10**12)
    with pytest.raises(ValueError, match="past the last possible date"):
        quick(9000, model="naive").fit(long({"a": [1, 2, 3]}, "YS"))


@pytest.mark.parametrize("name", CLASSICAL_METHODS)
def test_a_classical_method_can_be_named(name):
    table = pd.concat([shops(2), long({"new": [3.0], "flat": [5.0] * 30})])
    forecaster = te.Forecaster(7, model=name).fit(table)
    forecast = forecaster.predict()
    [member] = forecaster.fitted.ensembles[0].members
    assert member.name == CLASSICAL_METHODS[name]
    assert [*of(forecast, "new"), *of(forecast, "flat")] == pytest.approx([3] * 7 + [5] * 7)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from tests.forecast.tables import long, of, quick, shops, weekly_pattern
from tsengine.forecast import fitting

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")


def test_cutoffs_count_back_from_each_series_end():
    table = long({"a": np.arange(12), "b": np.arange(8), "c": [1, 2]})
    backtest = quick(2, model="naive").backtest(table, 3, step_size=3)
    frame = backtest.frame()
    assert of(frame, "a").tolist() == [3, 3, 6, 6, 9, 9]
    assert of(frame, "b", "y").tolist() == [3, 4, 6, 7]
    assert ((frame["ds"] - frame["cutoff"]).dt.days == [1, 2] * 5).all()
    assert backtest.report()["cutoffs"].tolist() == [3, 2, 0]


@pytest.mark.parametrize("refit", [False, True])
def test_a_backtest_equals_fit_and_predict_at_each_cutoff(refit):
    table, forecaster = shops(3), quick()
    frame = forecaster.cross_validation(table, 2, refit=refit, level=80)
    for number, (cutoff, got) in enumerate(frame.groupby("cutoff")):
        past = table[table["ds"] <= cutoff]
        if refit or number == 0:
            forecaster.fit(past)
        expected = forecaster.predict(past, level=80)
        assert_frame_equal(got[expected.columns].reset_index(drop=True), expected, check_exact=True)


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from([20, 60, 61, 70, 75, 90]), min_size=2, max_size=6),
    st.sampled_from([{}, {"model": "mlp", "per_series": True}, {"model": "seasonal_naive"}]),
    st.booleans(),
    st.integers(0, 2**31),
)
def test_nothing_after_a_cutoff_leaks_into_its_forecasts(lengths, options, refit, seed):
    generator = np.random.default_rng(seed)
    table = long({n: weekly_pattern(length, n) for n, length in enumerate(lengths)})
    table.loc[generator.random(len(table)) < 0.1, "y"] = np.nan
    table["ds"] = (table["ds"] - table["ds"].min()).dt.days  # so that the season must be found
    forecaster = quick(4, **options | ({} if options else {"steps": 3}))
    before = forecaster.cross_validation(table, 2, refit=refit, level=80).drop(columns="y")

    cutoff = generator.choice(before["cutoff"])
    later = table["ds"] > cutoff
    table.loc[later, "y"] = generator.choice([0, 0, -1e6, np.nan], later.sum())
    after = forecaster.cross_validation(table, 2, refit=refit, level=80).drop(columns="y")
    kept = before["cutoff"] <= cutoff
    assert_frame_equal(after[kept], before[kept], check_exact=True)


def test_items_that_stopped_selling_share_the_tables_cutoffs():
    table = long({"stopped": [1, 0, 2] * 5, "selling": [3, 1] * 20})
    frame = quick(2, model="naive", gaps="zero").cross_validation(table)
    assert set(frame["cutoff"]) == {pd.Timestamp("2023-02-07")}


def test_series_that_end_together_share_one_fit(monkeypatch):
    table, fits = shops(3, 120).drop([*range(120, 215), *range(240, 342)]), []
    monkeypatch.setattr(fitting, "fit", lambda *job, fit=fitting.fit: fits.append(1) or fit(*job))
    assert quick(model="naive").backtest(table, 5).report()["cutoffs"].tolist() == [5, 3, 2]
    assert len(fits) == 1


def test_more_windows_than_there_is_history_are_refused():
    with pytest.raises(ValueError, match="lower n_windows="):
        quick().cross_validation(shops(1), 10**15)


@pytest.mark.parametrize(
    ("key", "name"),
    [("y", "forecast"), ("y", "forecast-lo-80"), ("y", "cutoff"), ("unique_id", "cutoff")],
)
def test_a_column_named_like_a_result_is_refused_before_the_fit(monkeypatch, key, name):
    monkeypatch.setattr(fitting, "fit", lambda *_: pytest.fail("it was fitted"))
    forecaster = quick(model="naive", **{"target_col" if key == "y" else "id_col": name})
    with pytest.raises(ValueError, match=f"column name '{name}' is reserved"):
        forecaster.backtest(shops(2).rename(columns={key: name}), level=80)

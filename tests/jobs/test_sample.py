"""Which series the shared models are fitted on."""

import numpy as np
import pandas as pd
import pytest

import tsengine as te
from tests.jobs.inputs import assert_same_bits, forecasts, history, run, statuses, write
from tsengine.data import to_panel
from tsengine.jobs.plan import sample

RECIPE = {"model": "mlp", "steps": 5}


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 1000)


@pytest.mark.parametrize("stride", [1, 200], ids=["rows", "gaps"])
def test_a_huge_series_of_the_lowest_hash_has_no_effect_on_the_others(tmp_path, stride):
    frame = history(20, ragged=False)
    panel = to_panel(frame)
    first = panel.labels[panel.seeds.argmin()]
    small, days = (
        frame[frame["unique_id"] != first],
        frame["ds"][0] - pd.to_timedelta(np.arange(4000), "D"),
    )
    huge = pd.DataFrame({"unique_id": first, "ds": days, "y": np.arange(4000.0)})[::stride]
    alone = run(write(small, tmp_path / "small"), tmp_path / "a", **RECIPE)
    beside = run(write(pd.concat([small, huge]), tmp_path / "both"), tmp_path / "b", **RECIPE)
    assert_same_bits(forecasts(beside).query("unique_id != @first"), forecasts(alone))
    assert first in statuses(beside)


def test_series_that_are_all_longer_than_the_sample_are_forecast(tmp_path, out):
    source = write(history(2, 2500, ragged=False), tmp_path / "input", group=5000)
    assert run(source, out, **RECIPE).statuses == {"ok": 2}


@pytest.mark.parametrize(("days", "dtype"), [(5, "M8[us]"), (6, str)])
def test_a_series_outside_the_sample_may_open_on_sundays(tmp_path, out, days, dtype):
    frame = history(40, ragged=False)
    panel = to_panel(frame)
    opens = frame["unique_id"] == panel.labels[panel.seeds.argmax()]
    frame = frame[opens | (frame["ds"].dt.day_of_week < days)].astype({"ds": dtype})
    source = write(frame, tmp_path / "input", shuffle=True)
    with pytest.raises(te.InputError, match='gaps="missing"'):
        to_panel(frame)
    with pytest.raises(te.InputError, match='gaps="missing"'):
        run(source, tmp_path / "refused", model="naive")
    result = run(source, out, model="naive", gaps="missing", shard_rows=300)
    expected = te.Forecaster(4, model="naive", gaps="missing").fit(frame).predict()
    assert sorted(forecasts(result)["ds"]) == sorted(expected["ds"])


def test_times_that_are_closed_in_every_series_stay_closed(tmp_path, out):
    source = write(history(40, freq="B", ragged=False), tmp_path / "input")
    assert forecasts(run(source, out, model="naive"))["ds"].dt.day_of_week.max() == 3

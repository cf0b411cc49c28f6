import numpy as np
import pandas as pd
import pytest

import tsengine as te
from tests.data.tables import panel_of

DAYS = pd.date_range("2023-01-01", periods=400)
SOLD = DAYS[np.random.default_rng(0).random(400) < 0.2]


@pytest.mark.parametrize("freq", [None, "D"])
def test_a_log_of_sales_needs_to_say_what_an_absent_row_is(freq):
    with pytest.raises(te.InputError, match=r'79% of the steps .*gaps="zero".*gaps="missing"'):
        panel_of(SOLD, freq=freq)
    assert panel_of(SOLD, freq=freq, gaps="zero").missing == 0
    assert panel_of(SOLD, freq=freq, gaps="missing").missing > 300


def test_several_sales_on_one_day_do_not_make_up_for_absent_days():
    with pytest.raises(te.InputError, match="79% of the steps"):
        panel_of(SOLD.repeat(5), duplicates="sum")


def test_slow_movers_among_complete_series_need_it_too():
    ids = [*np.repeat(list("abc"), 400), *["slow"] * len(SOLD)]
    with pytest.raises(te.InputError, match=r"in 25% of the series.*gaps="):
        panel_of(DAYS.append([DAYS, DAYS, SOLD]), ids=ids)


def test_a_job_refuses_a_log_of_sales(tmp_path):
    days = [DAYS[::7].union(SOLD[n::4]) for n in range(4)]  # those that all share are weekly
    frames = [pd.DataFrame({"unique_id": n, "ds": own, "y": 1}) for n, own in enumerate(days)]
    pd.concat(frames).to_parquet(path := tmp_path / "log.parquet")
    with pytest.raises(te.InputError, match='gaps="zero"'):
        te.jobs.rollout(path, model="naive", h=1, out=tmp_path / "out")


def test_a_few_absent_rows_or_one_outage_are_missing():
    for times in DAYS.difference(SOLD[::2]), DAYS.delete(range(100, 300)):
        panel = panel_of(times)
        assert (panel.table.gaps, panel.missing) == ("missing", panel.lengths - len(times))
    assert panel_of(DAYS[:100].union(SOLD), as_of=DAYS[99]).missing == 0


@pytest.mark.parametrize(
    ("fitted", "newer"),
    [("D", "W"), ("D", "MS"), ("D", "2D"), ("B", "W-FRI"), ("h", "D"), ("MS", "QS")],
)
@pytest.mark.parametrize("options", [{}, {"gaps": "zero"}])
def test_newer_history_at_a_longer_step_is_refused(fitted, newer, options):
    grid = panel_of(pd.date_range("2024", periods=30, freq=fitted)).grid
    times = pd.date_range("2024", periods=12, freq=newer).delete(5)
    with pytest.raises(te.InputError, match="steps apart on the fitted time grid"):
        panel_of(times, grid=grid, **options)
    assert panel_of(times, grid=grid, freq=fitted, gaps="zero").grid == grid


def test_newer_history_may_be_sparse():
    assert panel_of(SOLD[::2], grid=panel_of(DAYS).grid).filled > 300

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests.forecast.tables import long, of, quick, shops, statuses, weekly_pattern
from tests.parity import threads
from tsengine.data import to_panel
from tsengine.forecast import fitting


@pytest.mark.parametrize("per_series", [False, True])
def test_row_order_and_threads_change_nothing(per_series):
    table = shops()
    shuffled = table.sample(frac=1, random_state=0)
    with threads(1):
        expected = quick(per_series=per_series).fit(table).predict(level=80)
    with threads(3):
        got = quick(per_series=per_series).fit(shuffled).predict(level=80)
    assert_frame_equal(got, expected, check_exact=True)
    assert not quick(per_series=per_series, seed=1).fit(table).predict(level=80).equals(expected)


def test_series_join_their_own_networks_by_id():
    table = shops(4)
    forecaster = quick(model="rnn", per_series=True, members=2).fit(table)
    newer = pd.concat([table[table["unique_id"] >= "s2"], long({"a new one": weekly_pattern(30)})])
    before, after = forecaster.predict(), forecaster.predict(newer)
    assert all(np.array_equal(of(before, name), of(after, name)) for name in ("s2", "s3"))
    assert statuses(forecaster) == {"a new one": "unseen", "s2": "ok", "s3": "ok"}
    assert np.array_equal(of(after, "a new one"), weekly_pattern(30)[-7:])


def test_a_series_gets_the_same_networks_whenever_it_is_added():
    table = shops(4)
    whole = quick(model="mlp", per_series=True).fit(table)
    model = quick(model="mlp", per_series=True).fit(table[table["unique_id"] == "s2"]).fitted
    panel = to_panel(table, whole.table)
    forecasts = fitting.fit_new_series(model, panel).forecast(panel, np.arange(4), panel.ends)
    assert np.array_equal(forecasts.point.ravel(), whole.predict()["forecast"])

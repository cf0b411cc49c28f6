import numpy as np
import pandas as pd
import pytest

from tests.forecast.tables import long, quick


@pytest.mark.parametrize(("pattern", "season"), [(12, 12), (5, 5), (None, 1)])
def test_a_season_is_found_in_series_without_dates(pattern, season):
    generator = np.random.default_rng(0)
    y = generator.standard_normal(300).cumsum()
    y += np.resize(generator.uniform(-5, 5, pattern), 300) if pattern else 0
    assert quick(model="naive").fit(pd.DataFrame({"y": y})).fitted.periods.season == season


def test_a_season_is_not_used_as_the_lag_of_random_walks():
    walks = np.random.default_rng(0).standard_normal((9, 200)).cumsum(axis=1)
    periods = quick(model="naive").fit(long(dict(enumerate(walks)), "W")).fitted.periods
    assert (periods.season, periods.lag) == (52, 1)

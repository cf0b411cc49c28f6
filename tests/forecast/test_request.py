import numpy as np
import pytest

from tsengine.errors import InputError
from tsengine.forecast.request import ForecastRequest, as_levels, as_quantiles


@pytest.mark.parametrize("given", [[95, 80, 95], (80.0, 95), {95, 80}, np.array([95, 80])])
def test_levels_are_sorted_and_distinct(given):
    assert as_levels(given) == [80, 95]


@pytest.mark.parametrize("given", ["80", True, 100, [0.8], float("nan"), [[80]]])
def test_a_level_must_be_a_percentage(given):
    with pytest.raises(InputError, match="level= takes percentages"):
        as_levels(given)


def test_columns_run_from_the_lowest_bound_to_the_highest():
    request = ForecastRequest(as_levels([97.5, 80]), as_quantiles(np.float64(0.07)))
    suffixes = ["", "-lo-97.5", "-lo-80", "-hi-80", "-hi-97.5", "-q-7"]
    assert request.column_names == [f"forecast{suffix}" for suffix in suffixes]

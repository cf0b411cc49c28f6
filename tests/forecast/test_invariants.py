"""What must hold of a model with every kind of effect, on series of every kind."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import tsengine as te
from tests.forecast.tables import edited_file, long, quick

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")
DAYS = pd.date_range("2022-11-01", "2023-12-28")
ORIGIN = DAYS[-7]


def sales(seed, levels, lengths, missing=0.0):
    """Odd series close on Sundays, and all of them whenever `open` is 0."""
    generator, shape = np.random.default_rng(seed), (len(levels), len(DAYS))
    promo, is_open = generator.random(shape) < 0.15, generator.random(shape) < 0.97
    sundays = np.outer(np.arange(len(levels)) % 2, DAYS.day_of_week == 6)
    calendar = 1 + 2 * (DAYS.day == 1) + (DAYS.month == 12)
    y = generator.poisson(np.outer(levels, calendar) * (1 + promo) * is_open * (1 - sundays))
    y = np.where(generator.random(shape) < missing, np.nan, y)
    table = long(dict(enumerate(y)), start=DAYS[0]).assign(
        promo=promo.ravel(),
        open=is_open.ravel(),
        weather=generator.choice(["sun", "rain"], y.size),
        visits=generator.random(y.size),
    )
    return table[(np.arange(len(DAYS))[::-1] < np.add(lengths, 7)[:, None]).ravel()]


@pytest.fixture(scope="module")
def forecaster():
    table = sales(0, [100, 300, 0.3], [len(DAYS)] * 3)
    options = {"inputs": ["promo", "open", "weather"], "past_inputs": "visits", "holidays": "US"}
    forecaster = quick(**options).fit(table[table["ds"] < ORIGIN])
    decomposition = forecaster.fitted.decomposition
    assert decomposition.closing_flags
    assert {"month", "year"} <= {cycle.name for cycle in decomposition.cycles}
    return forecaster


@pytest.fixture(scope="module")
def saved(forecaster, tmp_path_factory):
    forecaster.save(path := tmp_path_factory.mktemp("model") / "model")
    return path


@settings(max_examples=10)
@given(
    st.integers(0, 2**31),
    st.lists(st.sampled_from([0, 0.02, 0.5, 5, 1e4]), min_size=4, max_size=4),
    st.lists(st.integers(1, len(DAYS)), min_size=4, max_size=4),
    st.sampled_from([0, 0.3]),
    st.integers(0, 3),
)
def test_a_series_has_the_same_bits_alone_from_a_file_and_whatever_follows(
    forecaster, saved, seed, levels, lengths, missing, chosen
):
    table = sales(seed, levels, lengths, missing)
    past, future = table[table["ds"] < ORIGIN], table[table["ds"] >= ORIGIN]
    outputs = {"level": [80, 99], "quantiles": 0.3}
    together = forecaster.predict(past, future=future, **outputs)
    alone = te.Forecaster.load(saved).predict(
        table[table["unique_id"] == chosen],
        as_of=ORIGIN - pd.Timedelta(days=1),
        future=future.assign(y=-1, visits=99),
        **outputs,
    )
    expected = together[together["unique_id"] == chosen].reset_index(drop=True)
    assert_frame_equal(alone, expected, check_exact=True)


def test_a_series_has_the_same_effects_beside_one_whose_flag_is_not_one(forecaster):
    table = sales(1, [50, 50], [100, 100])
    table["promo"] = np.where(table["unique_id"], 0.5, 1.0)
    past, future = table[table["ds"] < ORIGIN], table[table["ds"] >= ORIGIN]
    alone = forecaster.effects(past[past["unique_id"] == 0], future=future)
    assert_frame_equal(alone, forecaster.effects(past, future=future)[:7], check_exact=True)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("decomposition.cycles", [], "a tabular network's features must be"),
        ("settings.calendar", False, "a tabular network's features must be"),
        ("decomposition.local_time", True, "in local time must be elapsed"),
        ("decomposition.closing_flags.0.0", 9, "a closing flag's input"),
        ("decomposition.regression.terms", [], "number of a regression's terms"),
        ("decomposition.regression.terms.0.slope", float("inf"), "slope"),
        ("features.input_codes.2", [], "the number of inputs"),
    ],
)
def test_effects_that_do_not_fit_the_model_are_refused_on_loading(
    saved, tmp_path, path, value, message
):
    with pytest.raises(te.InputError, match=message):
        te.Forecaster.load(edited_file(saved, tmp_path, path, value))

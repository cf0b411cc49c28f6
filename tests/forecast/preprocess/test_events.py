import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tsengine as te
from tests.forecast.tables import quick, shops
from tsengine.data import Grid, to_panel
from tsengine.forecast.preprocess.events import Events
from tsengine.forecast.public_holidays import holidays_of
from tsengine.forecast.settings import ForecasterSettings

SALE = (("fair", "2024-03-05", "2024-03-05"), ("sale", "2024-12-23", "2024-12-26"))
COLUMNS = {"name": ["sale", "fair"], "date": ["2024-12-23", "2024-03-05"]}
WINDOWS = {"lower_window": [-1, 0], "upper_window": [2, None], "prior_scale": 10}


def events_of(**options):
    return Events.of(ForecasterSettings(1, **options))


def placed(freq, start, end, tz=None):
    stamps = pd.date_range(start, end, freq=freq, tz=tz)
    grid = to_panel(pd.DataFrame({"ds": stamps, "y": 1.0})).grid
    return stamps, grid, grid.positions(stamps)


@pytest.mark.parametrize(
    ("freq", "tz", "expected"),
    [
        ("D", None, {"12-23": 1, "12-24": 1, "12-25": 1, "12-26": 1}),
        ("B", None, {"12-23": 1, "12-24": 1, "12-25": 1, "12-26": 1}),
        ("6h", "Pacific/Auckland", {"12-23": 4, "12-24": 4, "12-25": 4, "12-26": 4}),
        ("W-MON", None, {"12-23": 4}),
        ("W-SUN", "America/New_York", {"12-29": 4}),
        ("W-TUE", None, {"12-24": 2, "12-31": 2}),
        ("3D", None, {"12-23": 3, "12-26": 1}),
        ("MS", None, {"12-01": 4}),
        ("ME", None, {"12-31": 4}),
        ("QS", None, {"10-01": 4}),
        ("QE", None, {"12-31": 4}),
    ],
)
def test_a_step_counts_the_days_that_it_holds(freq, tz, expected):
    stamps, grid, positions = placed(freq, "2024-01-01", "2025-06-30", tz)
    counts = pd.Series(events_of(events=SALE).indicators(grid, positions)[:, 1])
    by_day = counts.groupby(stamps.strftime("%m-%d")).sum()
    assert by_day[by_day > 0].to_dict() == expected


def test_a_holiday_keeps_its_number_from_year_to_year():
    _, grid, _ = placed("D", "2021-01-01", "2021-01-09")
    days = [["2021-12-25", "2023-12-25", "2021-12-24"], ["2021-11-25", "2023-11-23", "2023-12-24"]]
    positions = grid.positions(np.ravel(days)).reshape(2, 3)
    events = events_of(holidays="us", events=SALE)
    christmas, thanksgiving = events.holiday_numbers(grid, positions).tolist()
    assert (christmas[0], thanksgiving[0], thanksgiving[2]) == (christmas[1], thanksgiving[1], 0)
    assert len({christmas[0], christmas[2], thanksgiving[0], 0}) == 4  # one is "observed"
    assert events.names == ["holidays", "fair", "sale"]
    assert events.indicators(grid, positions)[..., 0].tolist() == [[1, 1, 1], [1, 1, 0]]


def test_a_subdivision_adds_its_own_holidays():
    _, grid, positions = placed("D", "2025-01-05", "2025-01-07")
    for region, epiphany in {"DE": 0, "de-by": 1}.items():
        assert events_of(holidays=region).indicators(grid, positions)[1, 0] == epiphany


def test_the_locale_changes_nothing(monkeypatch):
    numbers = []
    for language in ("de", "uk"):
        monkeypatch.setenv("LANGUAGE", language)
        numbers.append(holidays_of.__wrapped__("DE", 2020, 2024)[1].tolist())
    assert numbers[0] == numbers[1]


def test_years_before_any_calendar_have_no_holidays():
    assert not events_of(holidays="US").indicators(Grid("month", 12), np.arange(-3000, -900)).any()


@pytest.mark.parametrize(
    "given",
    [
        pd.DataFrame(COLUMNS | {"last_date": ["2024-12-26", None]}),
        pl.DataFrame(COLUMNS | {"End date": [datetime.date(2024, 12, 26), None]}),
        {"holiday": ["sale", "fair"], "ds": pd.to_datetime(["2024-12-24", "2024-03-05"])} | WINDOWS,
        {"sale": [("2024-12-23", "2024-12-26")], "fair": pd.Timestamp("2024-03-05 23:00-08:00")},
        [list(event) for event in SALE],
        "Event;From;To\nsale;23.12.2024;26.12.2024\nfair;05.03.2024;\n",
    ],
)
def test_the_layouts_of_events(given, tmp_path):
    if isinstance(given, str):
        (tmp_path / "events.csv").write_text(given)
        given = tmp_path / "events.csv"
    assert ForecasterSettings(1, events=given).events == SALE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holidays": "Germany"}, "ISO code"),
        ({"holidays": "DE-XX"}, "DE has the subdivisions .*'BY'"),
        ({"holidays": "US", "model": "theta"}, "does not apply"),
        ({"holidays": "US", "events": {"holidays": "2024-01-01"}}, "no event may be called"),
        ({"events": {}}, "there is no event"),
        ({"events": {"sale": ("2024-01-01", "2024-01-05")}}, r"\[\(first, last\)\]"),
        ({"events": {"sale": [("2024-01-05", "2024-01-01")]}}, "before it starts"),
        ({"events": {"sale": ["2024-02-30"]}}, "'2024-02-30' is not the date"),
        ({"events": {"sale": ["2024-02"]}}, "'2024-02' is not the date"),
        ({"events": {"sale": [17]}}, "'17' is not the date"),
        ({"events": {"sale": ["01/05/2024", "02/05/2024", "03/05/2024"]}}, "several ways"),
        ({"events": COLUMNS | {"store": [1, 2]}}, "'store' has no place .* inputs="),
        ({"events": COLUMNS | {"lower_window": [1, 0]}}, "whole days from 0 to -366"),
        ({"events": COLUMNS | {"date": ["2024-01-01", None]}}, "event 2 lacks"),
        ({"season_length": [7, 0]}, "at least 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(te.InputError, match=message):
        te.Forecaster(1, **options)


def test_events_need_dates():
    with pytest.raises(te.InputError, match="holidays= needs dates"):
        quick(holidays="US").fit(pd.DataFrame({"y": range(30)}))


def test_the_options_are_saved(tmp_path):
    options = {"holidays": "DE-BY", "events": SALE, "season_length": np.array([28, 7])}
    forecaster = quick(model="linear", **options).fit(shops(2))
    forecaster.save(tmp_path / "model")
    settings = te.Forecaster.load(tmp_path / "model").settings
    assert settings == forecaster.settings
    assert (settings.seasons, settings.calendar) == ((7, 28), None)

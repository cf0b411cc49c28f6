import pandas as pd
import pytest

from tests.data.tables import next_times, panel_of, series_of
from tsengine.data import Table, to_panel
from tsengine.data.parse.date_strings import parse_dates

DAYS = ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%d %b %Y", "%B %d, %Y"]
DAYS += ["%d-%b-%y", "%a, %d %B %Y", "%Y%m%d", "%Y年%m月%d日"]
MONTHS = ["%Y-%m", "%m/%Y", "%b %Y", "%b-%y", "%Y %B", "%YM%m", "%d/%m/%Y", "%m/%d/%Y"]
HOURS = ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y%m%d%H"]


@pytest.mark.parametrize(
    ("freq", "form"),
    [(freq, form) for freq, forms in (("D", DAYS), ("MS", MONTHS), ("h", HOURS)) for form in forms],
)
def test_dates_as_people_write_them(freq, form):
    stamps = pd.date_range("1967-12-30", periods=70, freq=freq)
    frame = pd.DataFrame({"when": stamps.strftime(form), "kg": 1.0})
    panel = to_panel(frame, Table(time_col="when") if form.startswith("%Y%m") else Table())
    assert panel.grid.stamps(range(panel.starts[0], panel.ends[0])).tolist() == stamps.tolist()


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (["05/02/10", "12/02/10", "19/02/10"], "2010-02-26"),
        (["2023Q3", "2023Q4"], "2024-01-01"),
        (["Q3 2023", "Q4 2023"], "2024-01-01"),
        (["2020-W52", "2020-W53"], "2021-01-04"),
        (["13/01/2024 23:00", "14/01/2024"], "2024-01-14 01:00:00"),
        (["2024-01-01T01:00+05:30", "2024-01-01T02:00+05:30"], "2024-01-01 03:00:00+05:30"),
        (["2024-03-31 01:00+01:00", "2024-03-31 03:00+02:00"], "2024-03-31 02:00:00+00:00"),
    ],
)
def test_the_one_regular_reading_is_taken(times, following):
    assert next_times(panel_of(times), 1) == [following]


def test_several_regular_readings_ask_for_a_format():
    times = ["01/01/2024", "01/02/2024", "01/03/2024"]
    with pytest.raises(ValueError, match=r'date_format="%d/%m/%Y" .* date_format="%m/%d/%Y"'):
        panel_of(times)
    assert panel_of(times, date_format="%d/%m/%Y").grid.name == "MS"


def test_a_settled_format_reads_newer_rows_that_are_ambiguous_alone():
    old = panel_of(["30/01/2024", "31/01/2024"])
    new = to_panel(
        pd.DataFrame({"unique_id": "a", "ds": ["01/02/2024"], "y": 1}), old.table, old.grid
    )
    assert new.starts == old.ends


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["1-01", "1-02"], r"row 1 .*'1-01'.*date_format=.*time_col="),
        (["2024-02-28", "2024-02-29", "2024-02-30"], r"row 3 .*'2024-02-30'"),
        (["2024-02-28", "2024-02-29", "today"], r"row 3 .*'today'"),
        (["2024-01-01 01:00Z", "2024-01-01 02:00Z", "2024-01-01 03:00"], "row 3"),
        (["2024-02-28", None], "row 2 has no time"),
        ([1.0, 1.5], r"row 2 .*1\.5"),
    ],
)
def test_what_is_no_date_is_named(times, message):
    with pytest.raises(ValueError, match=message):
        panel_of(times)


def test_counted_dates_need_their_format():
    frame = pd.DataFrame({"date": [45299, 45300], "kg": [1.0, 2.0]})
    with pytest.raises(ValueError, match='date_format="excel"'):
        to_panel(frame)
    assert next_times(to_panel(frame, Table(date_format="excel")), 1) == ["2024-01-10"]
    assert next_times(panel_of([0, 3600], date_format="unix"), 1) == ["1970-01-01 02:00:00"]


@pytest.mark.parametrize(
    ("columns", "following"),
    [
        ({}, "2"),
        ({"Year": [2023, 2024]}, "2025"),
        ({"year": 2024, "month": 2, "day": [27, 28], "week": ["Tue", "Wed"]}, "2024-02-29"),
        ({"year": 2024, "month": ["November", "Dec"]}, "2025-01-01"),
        ({"year": 2024, "quarter": ["Q3", "Q4"]}, "2025-01-01"),
        ({"year": 2024, "week": [1, 2]}, "2024-01-15"),
        ({"day": "2024-01-13", "at": ["22:00", "23:00"]}, "2024-01-14"),
    ],
)
def test_time_in_no_column_or_in_several(columns, following):
    panel = to_panel(pd.DataFrame({**columns, "kg": [1.5, 2.5]}))
    assert (series_of(panel), next_times(panel, 1)) == ({"kg": [1.5, 2.5]}, [following])


def test_dates_in_the_index():
    series = pd.Series([1.0, 2.0], pd.date_range("2024", periods=2))
    assert next_times(to_panel(series), 1) == ["2024-01-03"]
    assert next_times(to_panel(series.to_period("D").to_frame("kg")), 1) == ["2024-01-03"]
    frame = pd.concat({"a": series, "b": series}, names=["shop", "day"]).to_frame("kg")
    assert series_of(to_panel(frame)) == {"a": [1, 2], "b": [1, 2]}


def test_hours_that_run_through_two_days_are_not_a_month_apart():
    hours = pd.date_range("2025-01-01", periods=30, freq="h")
    for form in ("%d.%m.%Y %H:%M", "%m/%d/%Y %H:%M"):
        assert next_times(panel_of(hours.strftime(form)), 1) == ["2025-01-02 06:00:00"]


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (["1659-01", "1659-02"], "1659-03-01"),
        (["27/02/1600", "28/02/1600"], "1600-02-29"),
        (["2300-02-27", "2300-02-28"], "2300-03-01"),
    ],
)
def test_dates_that_nanoseconds_cannot_hold(times, following):
    assert next_times(panel_of(times), 1) == [following]


@pytest.mark.parametrize("form", ["%d.%m.%Y  %H:%M", "%b %d %Y %I:%M:%S %p"])
def test_many_times_of_day_are_read_as_few_are(form):
    stamps = pd.date_range("2024-01-01", periods=3100, freq="25min")
    wrong = [stamps[0].strftime(form).replace(":00", ":61", 1), "10:30", "31.02.2024 10:30"]
    dates, _, _ = parse_dates(pd.Index([*stamps.strftime(form), *wrong]), form)
    assert list(dates[:-3]) == list(stamps)
    assert dates[-3:].isna().all()

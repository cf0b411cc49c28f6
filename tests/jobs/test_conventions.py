"""Files of one job that write their numbers or dates differently."""

from pathlib import Path

import pandas as pd
import pytest

import tsengine as te
from tests.jobs.inputs import forecasts, run

DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, first="2024-03-01", days=20, form="%F", value="5", separator=",", sku=None):
    dates = pd.date_range(first, periods=days).strftime(form)
    rows = pd.DataFrame({"sku": sku or name, "date": dates, "kg": value})
    rows.to_csv(f"{name}.csv", sep=separator, index=False)


def first_forecasts(**options):
    rows = forecasts(run("*.csv", "out", "naive", h=1, id_col="sku", **options))
    return {sku: (f"{date:%F}", value) for sku, date, value in rows.to_numpy()}


@pytest.mark.parametrize("names", ["abcd", "dcba"])
def test_each_file_has_its_own_decimal_mark(names):
    cells = [("2,5", ";"), ("1,228.5", ","), ("1.228", ","), ("1.228,5", ";")]
    for name, (value, separator) in zip(names, cells, strict=True):
        save(name, value=value, separator=separator)
    expected = {name: te.read(f"{name}.csv")["y"][0] for name in names}
    assert {sku: value for sku, (_, value) in first_forecasts().items()} == expected
    assert list(expected.values()) == [2.5, 1228.5, 1.228, 1228.5]


def test_a_file_whose_mark_is_unclear_does_not_take_another_s():
    save("a", value="2,5", separator=";")
    save("b", value="1,228")
    with pytest.raises(te.InputError, match=r"b\.csv: a row has '1,228' .*decimal="):
        first_forecasts()
    assert first_forecasts(decimal=",")["b"][1] == 1.228


def test_each_file_has_its_own_date_format():
    forms = [DAY_FIRST, MONTH_FIRST, "%F", "%d %b %Y", "%d.%m.%Y"]
    for number, form in enumerate(forms):
        save(f"f{number}", form=form)
    assert list(first_forecasts().values()) == [("2024-03-21", 5)] * len(forms)


@pytest.mark.parametrize("form", [DAY_FIRST, MONTH_FIRST])
def test_a_file_of_one_day_takes_the_order_of_the_others(form):
    for day in pd.date_range("2024-02-27", "2024-03-03"):
        save(f"{day:%F}", day, 1, form, sku="a")
    assert first_forecasts() == {"a": ("2024-03-04", 5)}


@pytest.mark.parametrize(("first", "days"), [("2024-03-01", 11), ("2024-03-11", 1)])
def test_a_file_that_is_likelier_in_the_other_order_is_refused(first, days):
    save("a", "2024-02-20", 20, DAY_FIRST)
    save("b", first, days, MONTH_FIRST)
    with pytest.raises(te.InputError, match=r"b\.csv: dates such as '03/11/2024' .* date_format="):
        first_forecasts()


def test_files_that_are_all_unclear_are_refused_as_one_would_be():
    save("a", days=5, form=DAY_FIRST)
    save("b", days=5, form=DAY_FIRST)
    with pytest.raises(
        te.InputError, match=r"a\.csv: dates such as .* can be read in several ways"
    ):
        first_forecasts()
    assert set(first_forecasts(date_format=DAY_FIRST).values()) == {("2024-03-06", 5)}


def test_a_bad_cell_in_a_converted_file_spoils_only_its_series():
    save("a", form=MONTH_FIRST, value="2.5")
    save("b", form=DAY_FIRST, value="2,5", separator=";")
    Path("b.csv").write_text(Path("b.csv").read_text() + "c;soon;1\nd;20/03/2024;n.d.\n")
    reasons = (
        run("*.csv", "out", "naive", id_col="sku").report().set_index("sku")["reason"].dropna()
    )
    assert "'soon'" in reasons["c"]
    assert "'n.d.'" in reasons["d"]
    assert reasons[["a", "b"]].str.contains("constant").all()


def test_ids_are_inferred_from_the_dates_and_not_from_their_text():
    for name, form in ("a", DAY_FIRST), ("b", MONTH_FIRST):
        save(name, "2024-03-13", 10, form)
        Path(f"{name}.csv").write_text(Path(f"{name}.csv").read_text().replace("sku", "code"))
    assert run("*.csv", "out", "naive", duplicates="sum").series == 2

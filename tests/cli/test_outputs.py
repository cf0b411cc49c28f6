import os
import sys
from xml.etree import ElementTree

import openpyxl
import pandas as pd
import pyarrow.csv
import pytest

import tsengine as te
from tests.cli.commands import NAIVE, refusal, run, sales, save
from tsengine.forecast import plots

pytestmark = pytest.mark.usefixtures("folder")

IDS = sorted(["=1+1", 'a "b", c', "$x^$", "[red]r[/]", "../up", "007", "NA", "#N/A", "菜"])


@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "OUT.XLSX"])
def test_ids_come_back_unchanged(out, folder):
    save(sales(IDS))
    said = run(f"forecast sales.csv {NAIVE} --out {out}").stderr
    result = te.read(out, id_col="sku", target_col="forecast")
    assert result["unique_id"].unique().tolist() == IDS
    assert result["ds"][0] == pd.Timestamp("2024-02-12")
    assert ("an apostrophe before '=1+1'" in said) == (out == "out.csv")
    assert {*os.listdir(folder)} == {"sales.csv", out}


@pytest.mark.parametrize("out", ["", "--out out.csv"])
def test_no_cell_of_a_csv_is_a_formula(out, folder):
    formulas, plain = ["=1+1", "@A1", "+A1", "-1+A1", "'=1", " =2", "-1\n+A1"], ["-1", "'a", "a=1"]
    sales(formulas + plain).rename(columns={"sku": "=id"}).to_parquet("sales.parquet")
    printed = run(f"forecast sales.parquet {NAIVE} {out}").stdout
    if not out:
        (folder / "out.csv").write_text(printed)
    cells = pd.read_csv("out.csv", dtype=str)["'=id"]
    assert {*cells} == {*(f"'{text}" for text in formulas), *plain}
    assert {*te.read("out.csv", id_col="=id")["unique_id"]} == {*formulas, *plain}


def test_a_workbook_holds_as_text_what_it_would_change():
    frame = sales([10**17 + 1]).rename(columns={"sku": "=id"})
    frame.to_parquet("sales.parquet")
    run(f"forecast sales.parquet {NAIVE} --id-col 1 --timezone Asia/Tokyo --out out.xlsx")
    header, row, *_ = openpyxl.load_workbook("out.xlsx").active.rows
    assert (header[0].value, header[0].data_type) == ("=id", "s")
    assert [cell.value for cell in row] == [str(10**17 + 1), "2024-02-12 00:00:00+09:00", 1]


def test_ids_stay_text_in_a_plot():
    save(sales(IDS))
    run(f"forecast sales.csv {NAIVE} --level 80 --plot plot.svg")
    assert {*IDS, "history", "forecast", "80%"} <= {
        *ElementTree.parse("plot.svg").getroot().itertext()
    }


def test_a_plot_is_of_a_bounded_number_of_series_or_of_those_named(monkeypatch):
    monkeypatch.setattr(plots, "MAX_SERIES", 2)
    save(sales(["small", "middle", "large"]))
    for option, shown in (("", {"small", "large"}), ("--plot-series middle", {"middle"})):
        run(f"forecast sales.csv {NAIVE} --plot plot.svg {option}")
        texts = {*ElementTree.parse("plot.svg").getroot().itertext()}
        assert texts & {"small", "middle", "large"} == shown


@pytest.mark.usefixtures("no_fit")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out ./sales.csv", "overwrite the input"),
        ("--out soft.csv", "overwrite the input"),
        ("--report hard.csv", "overwrite the input"),
        ("--future other.csv --out other.csv", "overwrite the future inputs"),
        ("--model other.csv --out other.csv", "overwrite the model"),
        ("--out new.csv --report here/new.csv", "overwrite the file of --out"),
        ("--out out.txt", ".csv, .parquet, .xlsx"),
        ("--plot plot.csv", ".png, .svg, .pdf"),
        ("--plot absent/plot.png", "cannot be written"),
        ("--out folder.csv", "is not a regular file"),
        ("--out loop.csv", "is not a regular file"),
    ],
)
def test_a_bad_destination_is_refused_before_the_fit(options, message, folder):
    (folder / "soft.csv").symlink_to("sales.csv")
    (folder / "hard.csv").hardlink_to("sales.csv")
    (folder / "loop.csv").symlink_to("loop.csv")
    (folder / "here").symlink_to(".")
    (folder / "folder.csv").mkdir()
    (folder / "other.csv").touch()
    assert message in refusal(f"forecast sales.csv --h 3 {options}")


@pytest.mark.usefixtures("no_fit")
def test_what_a_format_cannot_hold_is_refused_before_the_fit():
    assert "a sheet holds" in refusal("backtest sales.csv --h 1 --n-windows 600000 --out o.xlsx")
    assert "would hold a model" in refusal("fit sales.csv --h 3 --out model.csv")
    save(sales(["bell\a"]))
    assert r"'bell\x07'" in refusal("forecast sales.csv --h 3 --out out.xlsx")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in refusal("forecast sales.csv --h 3 --plot plot.png")


def test_a_failed_write_leaves_the_old_file(folder, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    (folder / "out.csv").write_text("old")
    monkeypatch.setattr(pyarrow.csv, "write_csv", fill_the_disk)
    with pytest.raises(AssertionError, match=r"Error: out\.csv: No space left"):
        run(f"forecast sales.csv {NAIVE} --out out.csv")
    assert (folder / "out.csv").read_text() == "old"
    assert {*os.listdir(folder)} == {"sales.csv", "out.csv"}


def test_a_semicolon_does_not_start_a_cell_in_the_header(folder):
    sales(["a"]).rename(columns={"sku": "sku;=1+1"}).to_parquet("sales.parquet")
    run(["forecast", "sales.parquet", *NAIVE.split(), "--id-col", "1", "--out", "out.csv"])
    assert (folder / "out.csv").read_text().startswith('"sku;=1+1",')

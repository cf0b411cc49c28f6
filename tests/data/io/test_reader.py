import csv
import datetime
import gzip
import io

import narwhals as nw
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.tables import next_times, series_of
from tsengine.data import Dialect, Table, read, to_panel
from tsengine.data.io.formula_escaping import escape
from tsengine.data.parse.numbers import parse_numbers

PLAIN = "shop,day,kg\na,2024-01-13,1.5\na,2024-01-14,2000.25\nb,2024-01-13,3\nb,2024-01-14,-4\n"
SERIES = {"a": [1.5, 2000.25], "b": [3, -4]}
GERMAN = PLAIN.replace(",", ";").replace(".", ",").replace("2000", "2.000")
BODY = PLAIN.split("\n", 1)[1]


FORMS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": GERMAN,
    "no header": BODY,
    "decimal commas and no header": GERMAN.split("\n", 1)[1],
    "titles": "Sales, by shop\nExported;2024-02-01\n\n" + GERMAN,
    "a title and no header": "Sales\n" + BODY,
    "a note below": PLAIN + "\nSource: the tills\n",
    "units": "shop,day,kg\n,,kilograms\n" + BODY,
    "blank rows": PLAIN.replace("\n", "\n\n,,\n"),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "padding": PLAIN.replace(",", " , "),
    "a trailing separator": PLAIN.replace("\n", ",\n"),
    "an index": pd.read_csv(io.StringIO(PLAIN)).to_csv(),
    "a series a row": "shop,2024-01-13,2024-01-14\na,1.5,2000.25\nb,3,-4\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(form, saved):
    frame = read(saved(FORMS[form]))
    assert list(frame) == ["unique_id", "ds", "y"]
    panel = to_panel(frame)
    assert (series_of(panel), next_times(panel, 1)) == (SERIES, ["2024-01-15"])


@pytest.mark.parametrize("times", [("2024-01-13", "2024-01-14"), ("1", "2")])
def test_a_text_id_above_numeric_ones_is_no_header(times, saved):
    rows = "".join(f"{name},{time},5\n" for name in "A1234" for time in times)
    frame = read(saved(rows), id_col=1, time_col=2, target_col=3)
    assert series_of(to_panel(frame)) == {name: [5, 5] for name in "A1234"}


def test_values_that_count_up_beside_a_repeated_id_are_no_header(saved):
    frame = read(saved("A,1,2,3\nA,2,5,3\nA,3,6,3\n"), time_col=2, target_col=3)
    assert frame.y.tolist() == [2, 5, 6]


def test_a_row_that_could_be_a_header_or_data_asks(saved):
    body = "1,2,3,4\n2,4,1,1\n3,9,9,1\n"
    path = saved("A,5,3,8\n" + body)
    with pytest.raises(ValueError, match=r"'A', '5', '3', '8' could be .*header=False"):
        read(path, layout="rows", id_col=1)
    assert read(path, layout="rows", id_col=1, header=False).unique_id.nunique() == 4
    assert read(path, layout="rows", id_col=1, header=True).unique_id.nunique() == 3
    assert {*read(saved("Step,5,3,8\n" + body), layout="columns").unique_id} == {*"538"}


@settings(max_examples=8)
@given(
    st.sets(st.text("07NA=$'\",;|#*é\n ", min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_id_survives(saved, ids, separator):
    ids = ids | {"007", "07", "7", "NA", "102900005115762"}
    text = io.StringIO()
    cells = escape(pa.array(sorted(ids))).to_pylist()
    rows = [(cell, f"2024-01-1{day}", day) for cell in cells for day in (3, 4)]
    csv.writer(text, delimiter=separator).writerows([("unique_id", "ds", "y"), *rows])
    assert series_of(to_panel(read(saved(text.getvalue())))) == {name: [3, 4] for name in ids}


@pytest.mark.parametrize("name", ["*.csv", "[t]able.csv", 'it\'s "x".csv', "kg=1.csv", "a.csv.gz"])
def test_a_file_name_means_that_file(name, saved):
    saved("y\n1\n2\n")
    contents = gzip.compress(PLAIN.encode()) if name.endswith(".gz") else PLAIN
    assert series_of(to_panel(read(saved(contents, name)))) == SERIES


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
def test_an_encoding_is_named_and_never_guessed(encoding, saved):
    path = saved(PLAIN.replace("b,", "菜,").encode(encoding))
    with pytest.raises(ValueError, match="encoding="):
        read(path)
    assert set(read(path, encoding=encoding).unique_id) == {"a", "菜"}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1 234,5", "1'000"], [1234.5, 1000]),
        (["$1.5", "(2)", "\N{MINUS SIGN}3", "4 €", "5-"], [1.5, -2, -3, 4, -5]),
        (["0,125", "1e3"], [0.125, 1000]),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    numbers, faults = parse_numbers(pa.array(cells), "kg")
    assert (numbers.tolist(), faults) == (values, [])


@pytest.mark.parametrize(
    ("text", "thousands"), [('t,y\n1,"1,234"\n2,-\n', "."), ("t;y\n1;1.234\n2;NA\n", ",")]
)
def test_an_ambiguous_mark_asks_for_decimal(text, thousands, saved):
    with pytest.raises(ValueError, match=r"row 1 .*decimal="):
        read(saved(text))
    assert series_of(to_panel(read(saved(text), decimal=thousands))) == {"y": [1234, None]}


def test_another_column_shows_the_decimal_mark(saved):
    assert read(saved("t;y;price\n1;1.234;0,5\n2;987;0,5\n")).y.tolist() == [1234, 987]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("day,kg\n", "no rows"),
        (PLAIN.replace("1.5", "lots"), r"row 1 .*'lots' in column 'kg'"),
        ("shop,kg\na,lots\na,2\na,3\na,4\na,5\n", r"row 1 .*'lots'"),
        (PLAIN.replace("2000", "2,000"), "row 2 has more cells"),
        (PLAIN.replace("b,2024-01-13", '"b,2024-01-13'), "quote"),
        (GERMAN.replace("1,5", "1.5").replace(";3", ";3,5"), r"row 1 .*decimal mark"),
        ("t,y\n1,1\nt,y\n2,1\n3,1\n4,1\n5,1\n", "row 2"),
        ("day kg\n2024-01-01 1\n2024-01-02 2\n", "separator="),
        (PLAIN + "Total,,2000.75\n", "row 5 has no time"),
        (PLAIN + "b,soon,lots\n", "row 5 has the time 'soon'"),
        ("shop,day,kg\na,,\n" + BODY, "row 1 has no time"),
        ("," * 20_001 + "\n1\n", "at most 20,000"),
        (b"PAR1\0\0", "damaged"),
        (b"PK\x03\x04", "damaged"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_broken_file_is_refused(text, message, saved):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(saved(text))


@pytest.mark.parametrize("blank", ["", '""'])
def test_a_blank_in_a_lone_column_is_a_missing_value(blank, saved):
    frame = read(saved(f"kg\n1\n2\n{blank}\n4\n5\n6\n"))
    assert series_of(to_panel(frame)) == {"kg": [1, 2, None, 4, 5, 6]}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("kg\n1\n\n\n\n5\n6\n\n\n\n\n11\n", [1, None, None, None, 5, 6, *[None] * 4, 11]),
        ("kg\n\n1\n\n2\n\n3\n\n4\n\n", [1, 2, 3, 4]),
    ],
    ids=["mostly missing", "double-spaced"],
)
def test_many_blanks_in_a_lone_column_are_missing_unless_they_are_regular(text, values, saved):
    assert series_of(to_panel(read(saved(text)))) == {"kg": values}


def test_columns_by_number(saved):
    frame = read(saved("2023;12;9;1.5\n2024;01;9;2.5\n"), time_col=[1, 2], target_col=4)
    assert list(frame) == ["unique_id", "ds", "y", "3"]
    assert (frame.y.tolist(), next_times(to_panel(frame), 1)) == ([1.5, 2.5], ["2024-02-01"])


def test_other_columns_are_kept_and_typed(saved):
    path = saved("t;kg;y;zip;n;note\n1;1;0,5;007;1;x\n2;2;;010;2;\n")
    frame = read(path, time_col="t", target_col="kg")
    assert frame.iloc[0].to_dict() == {
        "unique_id": "kg",
        "ds": 1,
        "y": 1,
        "y_": 0.5,
        "zip": "007",
        "n": 1,
        "note": "x",
    }


def test_a_key_of_two_columns_comes_back(saved):
    path = saved("town,use,t,kg\nx,p,1,1\nx,q,1,2\nz,p,1,3\n")
    frame = read(path, id_col=["town", "use"])
    panel = to_panel(frame[frame.y > 1])
    assert panel.labels.tolist() == ["x/q", "z/p"]
    result = nw.from_native(panel.series_frame({"y": panel.values}))
    assert result.rows(named=True)[0] == {"unique_id": "x/q", "town": "x", "use": "q", "y": 2}


def test_a_series_in_each_column_must_be_asked_for(saved):
    path = saved("day,a,b,c\n2024-01-13,1,,\n2024-01-14,,3,\n2024-01-15,2,4,\n")
    with pytest.raises(ValueError, match=r"'a', 'b'.*target_col=.*layout=\"columns\""):
        read(path)
    expected = {"a": [1, None, 2], "b": [3, 4]}
    assert series_of(to_panel(read(path, target_col=["A", "b"]))) == expected
    assert series_of(to_panel(read(path, layout="columns"))) == expected | {"c": [None]}


@pytest.mark.parametrize(
    ("header", "following"),
    [
        ("V1,V2,V3,V4\n", "3"),
        ("land,2021,2022,2023\n", "2024"),
        ("id,d_1,d_2,d_3\n", "3"),
        ("", "3"),
    ],
)
def test_a_series_in_each_row(header, following, saved):
    panel = to_panel(read(saved(header + "H1,5,9,7\nH2,8,6\n")))
    assert (series_of(panel), next_times(panel, 1)) == (
        {"H1": [5, 9, 7], "H2": [8, 6]},
        [following],
    )


def test_parquet_keeps_its_types(tmp_path):
    days = pd.date_range("2024", periods=2, tz="Asia/Tokyo")
    pd.DataFrame({"sku": 7, "kg": [1.0, 2.0]}, days).to_parquet(tmp_path / "table")
    frame = read(tmp_path / "table")
    assert frame.to_dict("list") == {"unique_id": [7, 7], "ds": list(days), "y": [1, 2]}


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    book.active.append(["Sales"])
    book.active.append([None, "shop", "day", "kg"])
    for shop, values in SERIES.items():
        for day, value in enumerate(values, 13):
            book.active.append([None, shop, datetime.date(2024, 1, day), value])
    book.create_sheet("Notes")
    book.save(path)
    assert series_of(to_panel(read(path))) == SERIES
    book["Notes"].append(["In kilograms"])
    book.save(path)
    with pytest.raises(ValueError, match=r"'Sheet', 'Notes'.*sheet="):
        read(path)
    assert series_of(to_panel(read(path, sheet="Sheet"))) == SERIES


def test_a_dialect_reads_a_file_in_batches():
    contents = ("Sales\n\n" + GERMAN.replace("b;", '"b\nc";')).encode()
    dialect = Dialect.from_json(Dialect.sniff(io.BytesIO(contents)).to_json())
    batches = list(dialect.batches(io.BytesIO(contents), size=2))
    assert len(batches) > 4
    assert series_of(to_panel(pa.concat_tables(batches))) == {"a": SERIES["a"], "b\nc": SERIES["b"]}


@pytest.mark.parametrize("ids", ["", "a,"])
def test_a_file_of_future_inputs(ids, saved):
    shop = "shop," if ids else ""
    past = read(
        saved(f"{shop}t,kg,price\n{ids}1,5,9\n{ids}2,6,9\n"), id_col=shop[:-1], inputs="price"
    )
    path = saved(f"{shop}t,Price\n{ids}4,2.5\n{ids}3,1.5\n")
    future = read(path, id_col=shop[:-1], target_col="", inputs="price")
    panel = to_panel(past, Table(inputs="price"))
    assert panel.future_inputs(future, 2).tolist() == [[[1.5], [2.5]]]

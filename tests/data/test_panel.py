import datetime
import pickle
import subprocess
import sys

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from utilsforecast.evaluation import evaluate
from utilsforecast.losses import mae

from tests.data.tables import next_times, panel_of, series_of
from tsengine.data import Table, to_panel

KINDS = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}
ROWS = st.lists(
    st.tuples(st.sampled_from(["T1", "T2", "T11"]), st.integers(-3, 8), st.floats(-1e9, 1e9)),
    min_size=1,
    max_size=30,
)


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@settings(max_examples=50)
@given(ROWS, st.sampled_from(["missing", "zero"]), st.none() | st.integers(0, 10))
def test_a_panel_holds_what_a_dictionary_would(rows, gaps, as_of):
    rows = [*rows, ("T1", 0, 1.0)]
    cells = {(name, time): value for name, time, value in rows}
    expected = {}
    for name in {name for name, _ in cells}:
        times = [time for other, time in cells if other == name]
        last = max(time for _, time in cells) if gaps == "zero" else max(times)
        steps = range(min(times), (last if as_of is None else as_of) + 1)
        expected[name] = [cells.get((name, t), 0 if gaps == "zero" else None) for t in steps]
    ids, times, values = zip(*rows, strict=True)
    panel = panel_of(times, values, ids, freq=1, gaps=gaps, as_of=as_of, duplicates="last")
    assert series_of(panel) == expected
    assert as_of is None or (panel.ends == as_of + 1).all()


@settings(max_examples=30)
@given(ROWS, st.data(), st.sampled_from(list(KINDS.values())))
def test_neither_row_order_nor_library_changes_a_bit(rows, data, kind):
    def build(rows, kind):
        frame = kind(pd.DataFrame(rows, columns=["unique_id", "ds", "y"]))
        return to_panel(frame, Table(freq=1, duplicates="sum"))

    one, other = build(rows, KINDS["pandas"]), build(data.draw(st.permutations(rows)), kind)
    for field in "values", "offsets", "starts", "labels", "seeds", "merged", "filled":
        np.testing.assert_array_equal(getattr(one, field), getattr(other, field))


def test_the_callers_frame_is_left_alone_and_not_shared():
    frame = pd.DataFrame({"ds": [3, 2, 1], "y": [1.0, 2.0, 3.0]})
    before = frame.copy()
    to_panel(frame).values[:] = 0
    pd.testing.assert_frame_equal(frame, before)


def test_absent_rows_and_empty_cells_are_counted():
    times, values = [1, 2, 4, 5], [1, 2, 4, None]
    panel = panel_of(times, values)
    assert (series_of(panel)["a"], panel.filled, panel.missing) == ([1, 2, None, 4, None], 1, 2)
    assert next_times(panel, 1) == ["6"]
    panel = panel_of(times, values, gaps="zero")
    assert (series_of(panel)["a"], panel.filled, panel.missing) == ([1, 2, 0, 4, None], 1, 1)


def test_as_of_sets_where_every_series_ends():
    times = ["2024-01-01", "2024-02-01", "2024-03-01", "2024-01-01"]
    for as_of, expected in [
        (None, {"a": [1, 2, 3], "b": [4, 0, 0]}),
        ("2024-04-20", {"a": [1, 2, 3, 0], "b": [4, 0, 0, 0]}),
        (datetime.date(2024, 2, 1), {"a": [1, 2], "b": [4, 0]}),
    ]:
        panel = panel_of(times, [1, 2, 3, 4], list("aaab"), gaps="zero", as_of=as_of)
        assert series_of(panel) == expected
    for as_of in "2023-01-01", 5:
        with pytest.raises(ValueError, match="as_of="):
            panel_of(times, ids=list("aaab"), as_of=as_of)


@pytest.mark.parametrize(("how", "merged"), [("sum", 8), ("mean", 4), ("last", 5)])
def test_duplicates(how, merged):
    times, values = [2, 1, 2, 2, 3, 3], [3, 1, 5, None, None, None]
    with pytest.raises(
        ValueError, match=r"'a' has several rows for 2 \(rows 1 and 3\): .*duplicates="
    ):
        panel_of(times, values)
    panel = panel_of(times, values, duplicates=how)
    assert (series_of(panel), panel.merged) == ({"a": [1, merged, None]}, 3)


@pytest.mark.parametrize("bad", [np.inf, -np.inf, "inf", "1e999", "n/k"])
def test_infinity_and_text_are_named(bad):
    with pytest.raises(ValueError, match=r"row 2 \(series 'a' at 8\)"):
        panel_of([7, 8, 9], [1, bad, 3])


def test_values_keep_their_digits():
    assert series_of(panel_of([1, 2], [1e9 + 0.25, 1e9])) == {"a": [1e9 + 0.25, 1e9]}


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series(["7", "007", "NA", "07"]),
        pd.Series(["T2", "=1", "T11", "T1"], dtype=object),
        pd.Series([102900005115762, 3, 102900005115761, -1]),
        pd.Series([4, 3, 2, 1], dtype="uint8"),
        pd.Series(pd.Categorical(["T2", "T11", "T1", "x"], ["x", "unused", "T1", "T2", "T11"])),
        pd.Series(pd.Categorical([30, 4, 200, 1])),
    ],
)
def test_ids_come_back_unchanged_beside_their_values(ids, kind):
    frame = kind(pd.DataFrame({"sku": ids, "ds": 1, "y": [0.0, 1.0, 2.0, 3.0]}))
    panel = to_panel(frame, Table(id_col="sku"))
    result = panel.frame(np.arange(4), panel.starts, {"y": panel.values})
    assert type(result) is type(frame)
    result, frame = nw.from_native(result).sort("y"), nw.from_native(frame)
    assert (result.schema, result.rows()) == (frame.schema, frame.rows())


def test_a_row_without_an_id_is_named():
    with pytest.raises(ValueError, match="row 2 has no id"):
        panel_of([1, 2], ids=["a", None])


def test_seeds_depend_on_the_id_alone():
    assert panel_of([1, 1], ids=["a", "b"]).seeds.tolist() == [
        7909417042028778113,
        8489266153844338160,
    ]
    forms = [[7, 12], [7.0, 12.0], ["7", "12"], pd.Categorical([7, 12])]
    panels = [panel_of([1, 1], ids=ids) for ids in forms]
    assert len({frozenset(zip(p.labels, p.seeds, strict=True)) for p in panels}) == 1
    many = panel_of([1] * 20_001, ids=["", *map(str, range(20_000))])
    assert len(set(many.seeds)) == len(many)
    assert many.take([9]).seeds == many.seeds[9]


def test_both_columns_of_a_key_come_back(kind):
    frame = pd.DataFrame({"p": ["a/b", "a", "a"], "q": ["c", "b/c", "c"], "ds": 1, "y": [1, 2, 3]})
    panel = to_panel(kind(frame), Table(id_col=["p", "q"]))
    assert len(set(panel.labels)) == 3
    result = nw.from_native(panel.series_frame({"y": panel.values}))
    assert result.rows() == [("a", "b/c", 2), ("a", "c", 3), ("a/b", "c", 1)]


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2024", periods=3, unit="ns"),
        pd.date_range("2024", periods=3, unit="ms", freq="h", tz="Asia/Kolkata"),
        pd.date_range("2024", periods=3).date,
        np.arange(3, dtype=np.int16),
    ],
)
def test_times_come_back_in_their_own_type(times, kind):
    frame = kind(pd.DataFrame({"on": times, "y": 1.0}))
    panel = to_panel(frame, Table(time_col="on"))
    positions = panel.starts + np.arange(3)
    result = nw.from_native(panel.frame([0] * 3, positions, {}, {"cutoff": positions}))
    assert result.columns == ["unique_id", "on", "cutoff"]
    own = nw.from_native(frame)["on"]
    for name in "on", "cutoff":
        assert (result[name].dtype, result[name].to_list()) == (own.dtype, own.to_list())


def test_a_narrow_time_type_widens_rather_than_wraps():
    assert next_times(panel_of(np.array([126, 127], np.int8))) == ["128", "129"]
    years = pd.to_datetime(["2261-01-01", "2262-01-01"]).as_unit("ns")
    assert next_times(panel_of(years), 1) == ["2263-01-01"]


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_results_go_into_evaluate(kind):
    panel = to_panel(KINDS[kind](pd.DataFrame({"ds": [1, 2], "y": [1.0, 2.0]})))
    result = panel.frame([0, 0], [1, 2], {"forecast": panel.values + 1, "y": panel.values})
    assert list(evaluate(result, [mae])["forecast"]) == [1]


def test_take_and_until():
    panel = panel_of([1, 2, 4, 5, 6], ids=list("aaabb"))
    assert series_of(panel.take([1, 0])) == {"b": [3, 4], "a": [0, 1, None, 2]}
    assert series_of(panel.take([False, True])) == series_of(panel.take(slice(1, None)))
    assert len(panel.take([]).frame([], [], {"y": []})) == 0
    cut = panel.until(3)
    assert series_of(cut) == {"a": [0, 1], "b": []}
    assert (cut.ends.tolist(), cut.filled.tolist()) == ([3, 3], [0, 0])
    assert series_of(pickle.loads(pickle.dumps(panel.until([9, 6])))) == {
        "a": [0, 1, None, 2],
        "b": [3],
    }


def test_static_columns_hold_one_value_a_series(kind):
    frame = pd.DataFrame({"unique_id": list("bbac"), "ds": [1, 2, 1, 1], "y": 1})
    frame = frame.assign(size=[np.nan, 2, 1, np.nan], town=pd.Categorical(list("xxyz")))
    panel = to_panel(kind(frame), Table(static=["size", "town"]))
    assert panel.static.to_pydict() == {"size": [1, 2, None], "town": ["y", "x", "z"]}
    with pytest.raises(ValueError, match=r"series 'b' .*'w' in the static= column .* 'x'"):
        to_panel(kind(frame.assign(town=list("wxyz"))), Table(static="town"))


def test_future_inputs_join_by_id_and_time(kind):
    past = pd.DataFrame({"unique_id": [1, 1, 1, 2], "ds": [1, 2, 4, 1], "y": 0, "x": [5, 6, 7, 8]})
    panel = to_panel(past, Table(inputs="x"))
    np.testing.assert_array_equal(panel.inputs[:, 0], [5, 6, np.nan, 7, 8])
    rows = [(name, time, 10.0 * name + time) for time in range(8, 0, -1) for name in (3, 2, 1)]
    future = pd.DataFrame(rows, columns=["unique_id", "ds", "x"])
    assert panel.future_inputs(kind(future), 2).tolist() == [[[15], [16]], [[22], [23]]]
    for frame, message in [
        (future[future.x != 23], "series '2' has no row for 3"),
        (future.replace(16, np.nan), "series '1' has no value of 'x' for 6"),
        (pd.concat([future, future]), "duplicates="),
        (future.drop(columns="x"), "future inputs: inputs="),
    ]:
        with pytest.raises(ValueError, match=message):
            panel.future_inputs(kind(frame), 2)


def test_the_package_loads_neither_torch_nor_a_file_reader():
    code = "import sys, tsengine.data; assert not {'torch', 'duckdb', 'openpyxl'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tsengine as te
from tsengine.data import Table, to_panel


def frame_of(x, **others):
    return pd.DataFrame({"ds": range(len(x)), "y": 1.0, "x": x, **others})


def values_of(x, **options):
    return to_panel(frame_of(x), Table(inputs="x", **options)).inputs[:, 0].tolist()


def test_past_inputs_follow_the_inputs_and_are_not_read_from_the_future():
    panel = to_panel(frame_of([1, 2], visits=[7, 8]), Table(inputs="x", past_inputs="Visits"))
    assert (panel.inputs.tolist(), panel.table.past_inputs) == ([[1, 7], [2, 8]], ("visits",))
    for extra in {}, {"visits": "unknown"}:
        assert panel.future_inputs(pd.DataFrame({"ds": [2], "x": 3, **extra}), 1).tolist() == [
            [[3]]
        ]
    with pytest.raises(te.InputError, match="inputs= and past_inputs= both name"):
        to_panel(frame_of([1, 2]), Table(inputs="x", past_inputs="x"))


@pytest.mark.parametrize("kind", [lambda frame: frame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_category_has_the_same_code_in_any_table(kind, dtype):
    x = pd.Series(["rain", "NA", " rain", None, "sun"], dtype=dtype)
    panel = to_panel(kind(frame_of(x)), Table(inputs="x"))
    rain, na, padded, empty, sun = panel.inputs[:, 0]
    assert (panel.table.categorical, panel.empty_inputs) == (("x",), 1)
    assert (rain, len({rain, na, sun}), np.isnan(empty)) == (padded, 3, True)
    future = pd.DataFrame({"ds": [5, 6], "X": ["sun", "rain"]})
    assert panel.future_inputs(future, 2).ravel().tolist() == [sun, rain]


def test_codes_never_change():
    assert values_of(["a", "b"]) == [
        (7909417042028778113 >> 11) + 1,
        (8489266153844338160 >> 11) + 1,
    ]


def test_numbers_are_categories_only_if_named():
    forms = [7, 12], [7.0, 12.0], ["7", "12.0"], pd.Categorical([7, 12])
    assert all(values_of(x) == [7, 12] for x in forms)
    assert len({tuple(values_of(x, categorical="x")) for x in forms}) == 1
    with pytest.raises(te.InputError, match="'x', which is not an input"):
        to_panel(frame_of([1, 2]), Table(categorical="x"))
    static = to_panel(frame_of([7, 7]), Table(static="x", categorical="x")).static
    assert static["x"].to_pylist() == ["7"]


@pytest.mark.parametrize("x", [["1.5", "oops", "2"], ["1.5", "no", "2"], ["0", "a", "b"]])
def test_a_word_among_numbers_is_named(x):
    with pytest.raises(te.InputError, match=r'row 2 .*not a number.*categorical="x"'):
        values_of(x)


@pytest.mark.parametrize("x", [["0%", "12.5%"], ["2 kg", "3 kg"], ["EUR 4,99", "EUR 5,49"]])
def test_amounts_with_a_unit_are_categories_only_if_named(x):
    with pytest.raises(te.InputError, match=r'row 1 .*not a number.*categorical="x"'):
        values_of(x)
    assert len(set(values_of(x, categorical="x"))) == 2


def test_a_fitted_column_of_numbers_does_not_become_categories():
    panel = to_panel(frame_of([1, 2]), Table(inputs="x"))
    with pytest.raises(te.InputError, match=r"row 1 .*not a number"):
        to_panel(frame_of(["a", "b"]), panel.table, panel.grid)


@pytest.mark.parametrize("x", [[True, False], ["TRUE", "false"], ["Yes", " no"], ["yes", "0"]])
def test_booleans_are_one_and_zero(x):
    assert values_of(x) == [1, 0]


@pytest.mark.parametrize("order", [1, -1])
def test_merged_rows_keep_one_of_their_categories(order):
    frame = frame_of(["a", "b", "b"]).assign(ds=[0, 0, 1])[::order]
    merged = to_panel(frame, Table(inputs="x", duplicates="sum")).inputs[:, 0]
    assert merged.tolist() == values_of(["b", "b"])


@pytest.mark.parametrize("mark", [1, True, "yes", "x", "Christmas"])
def test_a_mark_or_nothing_is_an_event_or_none(mark):
    panel = to_panel(frame_of([None, mark, None, mark, mark]), Table(inputs="x"))
    on = panel.inputs[1, 0]
    assert on > 0
    assert (panel.inputs[:, 0].tolist(), panel.empty_inputs) == ([0, on, 0, on, on], 0)
    future = pd.DataFrame({"ds": [5, 6], "x": [None, mark]})
    assert panel.future_inputs(future, 2).ravel().tolist() == [0, on]
    assert panel.future_inputs(future.assign(x=None), 2).ravel().tolist() == [0, 0]
    with pytest.raises(te.InputError, match="no row for 7"):
        panel.future_inputs(future, 3)


def test_mostly_empty_amounts_need_a_decision():
    x = [None, 10, None, None, 20]
    with pytest.raises(te.InputError, match=r'empty in 60% .*zero_if_empty="x".*zero_if_empty=""'):
        values_of(x)
    assert values_of(x, zero_if_empty="x") == [0, 10, 0, 0, 20]
    np.testing.assert_array_equal(values_of(x, zero_if_empty=""), np.array(x, float))


def test_so_do_amounts_of_which_a_third_are_empty_and_there_labels_are_events():
    with pytest.raises(te.InputError, match=r'empty in 33% .*zero_if_empty="x"'):
        values_of([None, 10, 20] * 12)
    assert values_of([None, "radio", "tv"] * 12)[::3] == [0] * 12
    assert np.isnan(values_of([None, 10, 20, 30, 40] * 12)[::5]).all()


def test_rows_that_are_added_as_zero_have_no_event_and_an_unknown_price():
    frame = frame_of([0, 1, 1], price=[2, 1, 1]).assign(ds=[0, 1, 3])
    panel = to_panel(frame, Table(inputs=["x", "price"], gaps="zero"))
    np.testing.assert_array_equal(panel.inputs[2], [0, np.nan])


def test_files_give_the_inputs_that_frames_do(tmp_path):
    frame = frame_of(["a", "b", "a"], promo=[True, False, True], code=[7, 8, 7], visits=[1, 2, 3])
    options = {"inputs": ["x", "promo", "code"], "categorical": "code"}
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    table = Table(**options, past_inputs="visits")
    expected = to_panel(frame, table)
    read = te.read(path, **options, past_inputs="visits")
    np.testing.assert_array_equal(to_panel(read, table).inputs, expected.inputs)
    frame.drop(columns="y").assign(ds=[3, 4, 5]).to_csv(path, index=False)
    future = expected.future_inputs(te.read(path, target_col="", **options), 3)
    np.testing.assert_array_equal(future[0], expected.inputs[:, :3])

import decimal
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tsengine as te
from tests.data.tables import next_times, series_of
from tsengine.data import frames, output_format, read, to_panel

IDS = [uuid.UUID(int=2**127 + n) for n in (1, 2)]


@pytest.fixture(params=["pandas", "arrow", "parquet"])
def handed(request, tmp_path):
    """A pandas frame, as it reaches `to_panel` by each way."""

    def through_a_file(frame):
        frame.to_parquet(tmp_path / "table")
        return read(tmp_path / "table")

    ways = {"pandas": lambda frame: frame, "arrow": pa.table, "parquet": through_a_file}
    return ways[request.param]


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(2021, 2024), pd.RangeIndex(2021, 2024, name="year"), [2021, 2022, 2023]]
)
def test_an_index_of_years_is_the_time(index, handed):
    panel = to_panel(handed(pd.DataFrame({"kg": [1, 2, 4]}, index)))
    assert (series_of(panel), panel.ends) == ({"kg": [1, 2, 4]}, 2024)


@pytest.mark.parametrize("index", [[7, 3, 5], [0, 0, 1], range(2000, 2003)])
def test_an_index_that_is_left_over_is_not_used(index, handed):
    frame = pd.DataFrame({"on": pd.date_range("2024", periods=3), "kg": [1, 2, 4]}, index)
    assert series_of(to_panel(handed(frame))) == {"kg": [1, 2, 4]}


@pytest.mark.parametrize("as_index", [False, True])
def test_periods_are_times(as_index, handed):
    frame = pd.DataFrame({"when": pd.period_range("2027-02", periods=3, freq="M"), "kg": 1.5})
    panel = to_panel(handed(frame.set_index("when") if as_index else frame))
    assert next_times(panel, 1)[0].startswith("2027-05")


def test_periods_of_a_type_that_arrow_does_not_know():
    details = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    schema = pa.schema([pa.field("ds", pa.int64(), metadata=details), ("y", pa.int64())])
    assert next_times_of(pa.table([[686, 687], [1, 2]], schema=schema)) == "2027-05-01"


def next_times_of(table):
    panel = to_panel(table)
    return str(panel.frame([0], panel.ends, {})["ds"][0].as_py().date())


def uuid_column(ids):
    column = pa.array([one.bytes for one in ids], pa.binary(16))
    return column.cast(pa.uuid()) if hasattr(pa, "uuid") else column  # from pyarrow 18


def test_uuids_come_back_as_they_were(tmp_path):
    column = uuid_column(IDS * 2)
    table = pa.table({"sku": column, "ds": [1, 1, 2, 2], "y": [5, 6] * 2})
    pq.write_table(table, tmp_path / "table")
    objects = pd.DataFrame({"sku": IDS * 2, "ds": [1, 1, 2, 2], "y": [5, 6] * 2})
    for frame in table, objects, pd.read_parquet(tmp_path / "table"), read(tmp_path / "table"):
        panel = to_panel(frame)
        assert series_of(panel) == {str(IDS[0]): [5, 5], str(IDS[1]): [6, 6]}
        [name] = panel.keys.column_names
        assert list(panel.series_frame({})[name]) == list(frame[name])[:2]


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3]])
@pytest.mark.parametrize("time", ["periods", "index"])
def test_a_job_reads_them_too(time, order, tmp_path):
    months = pd.period_range("2027-03", periods=2, freq="M")
    frame = pd.DataFrame({"unique_id": np.repeat(IDS, 2), "ds": [*months] * 2, "y": 1.0})
    frame = frame.iloc[order].set_axis(pd.RangeIndex(2020, 2024, name="year"))
    table = pa.table(frame.drop(columns=["unique_id", *["ds"] * (time == "index")]))
    table = table.add_column(0, "unique_id", uuid_column(frame["unique_id"]))
    pq.write_table(table, path := tmp_path / "table.parquet", row_group_size=3)
    options = {"model": "naive", "h": 1, "time_col": "ds"}
    options |= {"time_col": "year", "freq": 1} if time == "index" else {}
    te.jobs.rollout(path, out=tmp_path / "out", shard_rows=2, **options)
    found = pq.read_table(tmp_path / "out").sort_by(options["time_col"])
    expected = te.Forecaster(**options).fit(table).predict()
    assert found[options["time_col"]].to_pylist() == expected[options["time_col"]].to_pylist()
    assert set(found["unique_id"].to_pylist()) == set(uuid_column(IDS).to_pylist())


def test_wide_decimals_are_numbers(tmp_path):
    values = pa.array([decimal.Decimal("1.25"), None, decimal.Decimal(3)], pa.decimal256(50, 2))
    pq.write_table(table := pa.table({"ds": [1, 2, 3], "kg": values, "x": values}), tmp_path / "t")
    for frame in table.drop_columns("x"), read(tmp_path / "t", target_col="kg"):
        assert series_of(to_panel(frame)) == {"kg": [1.25, None, 3]}


@pytest.mark.parametrize("encode", [False, True])
def test_text_too_long_for_one_arrow_string_array(encode, monkeypatch):
    for module in frames, output_format:
        monkeypatch.setattr(module, "MAX_TEXT", 100)
    ids = pa.array(["a" * 40, "b" * 40] * 2)
    table = pa.table({"sku": ids.dictionary_encode() if encode else ids, "ds": [1, 1, 2, 2]})
    assert frames.decoded(frames.InputFrame(table)["sku"]).type == pa.large_string()
    panel = to_panel(table.append_column("y", pa.array([1, 2, 3, 4])))
    result = panel.frame(np.arange(8) % 2, np.zeros(8), {})["sku"]
    assert (result.type, result.to_pylist()) == (table["sku"].type, ids.to_pylist() * 2)
    assert encode or max(chunk.nbytes for chunk in result.chunks) <= 100

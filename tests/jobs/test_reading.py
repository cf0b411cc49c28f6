"""Inputs in every shape, and bad series among good ones."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import tsengine as te
from tests.jobs.inputs import H, assert_same_bits, forecasts, history, network, run, statuses, write


def in_memory(frame, **options):
    return te.Forecaster(H, model=network(), **options).fit(frame).predict()


def test_csv_files_are_read_as_read_reads_them(frame, tmp_path, out):
    frame = frame.rename(columns={"unique_id": "sku", "ds": "Date", "y": "kg"})
    frame["sku"] = frame["sku"].replace({"s1": "007", "s2": "7", "s3": "NA", "s4": "='\"; --"})
    style = {"index": False, "sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}
    frame.to_csv(tmp_path / "whole.txt", **style)
    (tmp_path / "a.csv").write_text("Sales\n" + frame[::2].to_csv(**style) + "Source: us\n")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(frame[1::2].to_csv(**style).encode()))
    result = run(tmp_path / "*.csv*", out, shard_rows=400)
    expected = in_memory(te.read(tmp_path / "whole.txt"))
    assert_same_bits(forecasts(result), expected.rename(columns={"unique_id": "sku", "ds": "Date"}))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_bad_series_gets_a_reason_and_spoils_no_other(tmp_path, out, shuffle):
    frame = history(16, 20, ragged=False)
    text = frame.assign(ds=frame["ds"].dt.strftime("%Y-%m-%d"), y=frame["y"].map(repr))
    spoilt = {
        "s1": ("y", "inf", "'inf' in column 'y'|infinite"),
        "s2": ("y", "twelve", "'twelve' in column 'y'"),
        "s3": ("ds", "2024-01-01", "several rows for 2024-01-01: pass duplicates="),
        "s4": ("ds", "2024-01-06 12:30", r"12:30:00, which is not on the time grid \(daily\)"),
        "s5": ("ds", "soon", "'soon', which is not a date"),
        "s6": ("ds", None, "has no time"),
        "s7": ("ds", "9999-01-01", "9999-01-01, .* steps after 2024-01-20"),
        "s8": ("ds", "06/01/2024", "'06/01/2024', which is not a date"),
    }
    for name, (column, cell, _) in spoilt.items():
        text.loc[20 * int(name[1:]) + 5, column] = cell
    text.loc[text["unique_id"] == "s9", "unique_id"] = None
    text.loc[text["unique_id"] == "s10", "y"] = None
    text = text.drop(range(220, 237))
    result = run(
        write(text, tmp_path / "input", shuffle=shuffle), out, shard_rows=100, max_invalid=1
    )

    report = result.report().fillna({"unique_id": "none"}).set_index("unique_id")
    for name, (_, _, reason) in (spoilt | {"none": (0, 0, "no id")}).items():
        assert report["status"][name] == "invalid"
        assert report["reason"].str.contains(reason)[name], report["reason"][name]
    assert result.statuses == {"invalid": 9, "ok": 5, "empty": 1, "short": 1}
    assert report["reason"].isna().equals(report["status"] == "ok")
    sound = text[text["unique_id"].isin(report.index[report["status"] != "invalid"])]
    assert_same_bits(forecasts(result), in_memory(sound))


def test_a_series_out_of_phase_does_not_choose_the_grid(tmp_path, out):
    frame = history(6, 20, ragged=False)
    odd = frame["unique_id"] == "s2"
    frame.loc[odd, "ds"] += pd.Timedelta(hours=12)
    frame.loc[0, "y"] = np.inf
    result = run(write(frame, tmp_path / "input"), out)
    assert_same_bits(forecasts(result), in_memory(frame[~odd][20:]))


def test_a_horizon_past_the_last_date_spoils_only_its_series(tmp_path, out):
    last = pd.DataFrame({"unique_id": "late", "ds": [np.datetime64("9999-12-29", "us")], "y": 1.0})
    source = write(pd.concat([history(12, 20, ragged=False), last]), tmp_path / "input")
    assert statuses(run(source, out))["late"] == "invalid"


TIMES = {
    "integers": (lambda n: np.arange(n) * 5, {}),
    "dates": (lambda n: pa.array(np.datetime64("2024-02-20") + np.arange(n)), {}),
    "compact": (
        lambda n: pd.date_range("2024-01-20", periods=n).strftime("%Y%m%d").astype(int),
        {},
    ),
    "zoned hours": (lambda n: pd.date_range("2024-10-26 15:00", periods=n, freq="h", tz="CET"), {}),
    "zoned days": (lambda n: pd.date_range("2024-10-20", periods=n, tz="Europe/Berlin"), {}),
    "local hours": (
        lambda n: pd.date_range("2024-10-26 15:00", periods=n, freq="h", tz="CET").tz_localize(
            None
        ),
        {"timezone": "Europe/Berlin"},
    ),
    "as of": (lambda n: pd.date_range("2024-01-01", periods=n), {"as_of": "2024-01-15"}),
    "repeated": (lambda n: np.arange(n) // 2, {"duplicates": "last"}),
    "row order": (lambda n: np.zeros(n), {"time_col": "", "target_col": "y"}),
}


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("kind", TIMES)
def test_every_kind_of_time(tmp_path, out, kind, interleaved):
    make, options = TIMES[kind]
    series, step = np.divmod(np.arange(80), 20)
    columns = {"unique_id": series, "ds": pa.array(make(20)).take(step), "y": np.sin(series + step)}
    table = pa.table(columns).take(np.argsort(step if interleaved else series, kind="stable"))
    result = run(write(table, tmp_path / "input"), out, shard_rows=30, **options)
    actual = pq.read_table(result.path).sort_by([("unique_id", "ascending"), ("ds", "ascending")])
    expected = in_memory(table, **options)  # which keeps pandas 2's nanoseconds
    assert actual.equals(expected.cast(actual.schema))
    assert str(actual.schema.types) == str(expected.schema.types).replace("[ns", "[us")


def test_files_may_differ_in_types_and_keep_ids_in_folder_names(tmp_path, out):
    frame = history(2, 20, ragged=False).assign(y=lambda f: f["y"].round())
    for name, rows in frame.groupby("unique_id"):
        (folder := tmp_path / "in[1]" / f"unique_id={name}").mkdir(parents=True)
        types = {"y": "int32", "ds": "M8[ms]"} if name == "s0" else {}
        rows.drop(columns="unique_id").astype(types).to_parquet(folder / "0.parquet", index=False)
        (folder / "_SUCCESS").touch()
    assert_same_bits(forecasts(run(tmp_path / "in[1]", out)), in_memory(frame))


def test_names_are_never_sql(frame, tmp_path, expected):
    names = {"unique_id": 'id"; DROP', "ds": "it's"}
    frame = frame.astype({"unique_id": "category"}).rename(columns=names)
    source = write(frame, tmp_path / "it's *", shuffle=True)
    result = run(source, tmp_path / "o'[u]t", id_col=names["unique_id"])
    assert_same_bits(forecasts(result), expected.rename(columns=names))


def test_other_file_systems(source, tmp_path, expected):
    mock = fs._MockFileSystem()
    mock.create_dir("bucket/history")
    fs.copy_files(str(source), "bucket/history", destination_filesystem=mock)
    assert_same_bits(
        forecasts(run("bucket/**/*.parquet", tmp_path / "a", filesystem=mock)), expected
    )
    assert_same_bits(forecasts(run(f"{source.as_uri()}/[0-2].parquet", tmp_path / "b")), expected)


def test_the_output_is_no_input_to_its_own_job(source, expected):
    assert_same_bits(forecasts(run(source, source / "out")), expected)
    assert run(source, source / "out").computed == 0


def test_inputs_that_are_refused(frame, source, out):
    with pytest.raises(FileNotFoundError, match="matches no file"):
        run(source / "*.csv", out)
    frame.drop(columns="y").to_parquet(source / "3.parquet")
    with pytest.raises(ValueError, match=r"3\.parquet: it has no column 'y'"):
        run(source, out)
    (source / "3.parquet").rename(source / "notes").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="notes is not: name one kind"):
        run(source, out)


DAYS = pd.date_range("2024-01-10", periods=20, unit="us")
HOURS = pd.date_range("2024-01-10 12:00", periods=20, freq="h")
CLOCK = {"date": HOURS.strftime("%Y-%m-%d"), "at": HOURS.strftime("%H:%M")}
MONTHS = {"year": ["2020"] * 12 + ["2021"] * 8, "month": (np.arange(20) % 12 + 1).astype(str)}
BAD_TIMES = {  # the times, the options, and the rows of the first series that get other cells
    "none in a shard": ({"ds": DAYS}, {}, range(20), {"ds": None}),
    "format with a comma": (
        {"ds": DAYS.strftime("%b %d, %Y")},
        {"date_format": "%b %d, %Y"},
        [3],
        {"ds": "soon"},
    ),
    "bare hour": (CLOCK, {"time_col": list(CLOCK)}, [3], {"at": "15"}),
    "clock among months": (
        MONTHS,
        {"time_col": list(MONTHS)},
        [3],
        {"year": "Printed", "month": "12:30"},
    ),
    "largest integer": ({"ds": np.arange(20)}, {}, [19], {"ds": 2**63 - 1}),
}


@pytest.mark.parametrize("shard_rows", [20, 1000])
@pytest.mark.parametrize("kind", BAD_TIMES)
def test_bad_times_spoil_their_own_series_in_a_shard_of_any_size(tmp_path, out, kind, shard_rows):
    times, options, rows, cells = BAD_TIMES[kind]
    frame = history(5, 20, ragged=False).drop(columns="ds")
    frame = frame.assign(**{name: np.tile(column, 5) for name, column in times.items()})
    for name, cell in cells.items():
        frame.loc[rows, name] = cell
    result = run(write(frame, tmp_path / "input"), out, shard_rows=shard_rows, **options)
    assert statuses(result)["s0"] == "invalid"
    assert_same_bits(forecasts(result), in_memory(frame[20:], **options))


@pytest.mark.parametrize("fault", ["no rows", "no dates"])
def test_most_series_may_lack_future_inputs(tmp_path, out, fault):
    frame = history(5, 20 + H, ragged=False).assign(p=1.0)
    past = frame["ds"] <= "2024-01-20"
    future = frame[~past][-2 * H :]
    if fault == "no dates":
        future = frame[~past].astype({"ds": str})
        future.loc[future.index[: 3 * H], "ds"] = "soon"
    options = {"inputs": "p", "future": write(future, tmp_path / "future"), "max_invalid": 1}
    model = network(roles=["target", "future"])
    result = run(write(frame[past], tmp_path / "input"), out, model, shard_rows=20, **options)
    assert result.statuses == {"invalid": 3, "ok": 2}


def test_freq_does_not_apply_to_rows_in_order(tmp_path, out):
    frame = history(3, 20, ragged=False).drop(columns="ds")
    result = run(write(frame, tmp_path / "input"), out, time_col="", freq=2)
    assert_same_bits(forecasts(result), in_memory(frame, time_col=""))

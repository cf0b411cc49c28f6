"""Stopping, resuming and publishing."""

import contextlib
import errno
import json
import math
import os
import pickle
import shutil
import signal
import threading
import time
from concurrent.futures import CancelledError

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.jobs.inputs import assert_same_bits, forecasts, network, run, write, write_by_date
from tsengine import InputError
from tsengine.jobs import Progress
from tsengine.jobs.location import Location
from tsengine.jobs.output.folder import JobFolder
from tsengine.jobs.run import executors
from tsengine.jobs.run.shard import ShardRunner


def parts(out):
    return sorted(out.with_name("out.partial").glob("_staged/part-*"))


def interrupt(source, out, **options):
    """Stops the job with some shards finished, and the last one not."""

    def failing(shards, task):
        if task[0] >= 2:
            raise KeyboardInterrupt
        return whole(shards, task)

    whole = ShardRunner.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ShardRunner, "run", failing)
        with pytest.raises(KeyboardInterrupt):
            run(source, out, shard_rows=250, **options)
    assert len(parts(out)) == 2


def test_pandas_and_duckdb_open_the_result_and_never_a_part_of_it(source, out, expected):
    out.mkdir()
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    interrupt(source, out)
    for folder in (out, out.with_name("out.partial")):
        assert pd.read_parquet(folder).empty
        with pytest.raises(duckdb.IOException, match="No files found"):
            database.read_parquet(f"{folder}/*.parquet")
    result = run(source, out)
    assert result.computed == result.shards - 2
    assert_same_bits(pd.read_parquet(out), expected)
    assert_same_bits(database.read_parquet(f"{out}/*.parquet").df(), expected)
    manifest = json.loads((out / "_manifest.json").read_text())
    assert manifest["result"]["rows"] == len(expected)
    assert manifest["plan"]["models"][0]["season"] == 7
    assert sorted(out.parent.iterdir()) == [source, out]
    assert run(source, out).computed == 0


def test_a_resumed_job_does_not_partition_or_fit_again(by_date, out, expected):
    source, seen = by_date, []
    interrupt(source, out)
    assert_same_bits(forecasts(run(source, out, progress=seen.append)), expected)
    assert {one.stage for one in seen} == {"Forecasting"}
    assert 0 < seen[0].done < seen[-1].done == seen[-1].total == 30


@pytest.mark.parametrize("start", [interrupt, run])
def test_a_change_is_refused(frame, source, out, start):
    def refused(message, **options):
        with pytest.raises(InputError, match=f"holds another job: .*{message}"):
            run(source, out, **options)

    start(source, out)
    before = sorted(out.parent.rglob("*"))
    refused("its h is 4, not 5", h=5)
    refused('its gaps is null, not "zero"', gaps="zero")
    refused("its levels", level=80)
    refused("another model", model=network(seed=1))
    frame[:5].to_parquet(source / "3.parquet")
    refused("3.parquet is new")
    (source / "3.parquet").unlink()
    path, status = source / "1.parquet", (source / "1.parquet").stat()
    path.write_bytes(path.read_bytes().replace(b"s12", b"s99"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    refused("1.parquet has changed")
    assert sorted(out.parent.rglob("*")) == before


def test_checkpoints_without_their_manifest_are_not_reused(frame, by_date, tmp_path, out, expected):
    interrupt(write_by_date(frame.assign(y=2 * frame["y"]), tmp_path / "other"), out)
    (out.with_name("out.partial") / "_manifest.json").unlink()
    assert_same_bits(forecasts(run(by_date, out)), expected)


def test_a_file_that_changes_during_the_job_stops_it(source, out):
    def touch(progress):
        if progress.stage == "Fitting":
            os.utime(source / "2.parquet", (0, 0))

    with pytest.raises(InputError, match=r"2\.parquet changed while the job was reading it"):
        run(source, out, progress=touch)
    assert not out.exists()


def test_a_second_job_on_the_folder_is_refused(source, out, expected):
    refusals = []

    def second(progress):
        with pytest.raises(FileExistsError, match="another job is writing") as refusal:
            run(source, out)
        refusals.append(refusal)

    assert_same_bits(forecasts(run(source, out, progress=second)), expected)
    assert refusals


@pytest.mark.parametrize(
    "name", ["out", "out/mine", "out.partial/mine", "out.partial/_manifest.json"]
)
def test_a_place_that_holds_other_files_is_refused(source, out, name):
    mine = out.parent / name
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(FileExistsError, match="choose another folder"):
        run(source, out)
    assert mine.read_text() == "mine"


def test_it_deletes_only_its_own_files(source, out):
    interrupt(source, out)
    work = out.with_name("out.partial")
    (work / "_scratch/spill").mkdir(exist_ok=True)
    mine = {work / name for name in ("a.txt", "_scratch/a.parquet", "_scratch/spill/a.tmp")}
    for path in mine:
        path.write_text("mine")
    assert run(source, out).computed > run(source, out).computed
    assert {path for path in work.rglob("*") if path.is_file()} == mine


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("damage", ["cut", "page"])
def test_a_damaged_file_is_named(frame, tmp_path, out, damage, shuffle):
    source = write(frame, tmp_path / "input", shuffle=shuffle)
    contents = bytearray((path := source / "2.parquet").read_bytes())
    page = pq.read_metadata(path).row_group(1).column(2).data_page_offset
    contents[page : page + 20] = b"\xff" * 20
    path.write_bytes(contents[:-9] if damage == "cut" else contents)
    with pytest.raises(InputError, match=r"2\.parquet: it is damaged"):
        run(source, out, shard_rows=250)
    assert not out.exists()


def test_a_full_disk_stops_the_job_and_finished_shards_stay(by_date, out, expected, monkeypatch):
    def full(writer, table):
        if "forecast" in table.column_names and "s29" in table["unique_id"].to_pylist():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_table(writer, table)

    write_table = pq.ParquetWriter.write_table
    with monkeypatch.context() as patch:
        patch.setattr(pq.ParquetWriter, "write_table", full)
        with pytest.raises(OSError, match=r"No space left on device.*part-"):
            run(by_date, out, shard_rows=100)
    finished = len(parts(out))
    result = run(by_date, out)
    assert 0 < result.computed == result.shards - finished < result.shards
    assert_same_bits(forecasts(result), expected)


def test_partitioning_goes_on_where_a_full_disk_stopped_it(by_date, out, expected, monkeypatch):
    def full(descriptor):
        if len(list(out.parent.glob("out.partial/_scratch/spill-*"))) >= 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"No space left on device.*spill-"):
            run(by_date, out, shard_rows=50)
    seen = []
    assert_same_bits(forecasts(run(by_date, out, progress=seen.append)), expected)
    assert seen[0].stage == "Partitioning"
    assert 0 < seen[0].done < seen[0].total


@pytest.mark.parametrize("name", ["part-000000.parquet", "_status/part-000000.parquet"])
@pytest.mark.parametrize("size", [None, 0, 100])
def test_a_published_result_that_lost_a_shard_is_not_called_whole(source, out, name, size):
    run(source, out)
    (out / name).unlink() if size is None else os.truncate(out / name, size)
    with pytest.raises(InputError, match=f"{name} has been (removed|changed)"):
        run(source, out)


def test_the_format_is_pinned_and_not_the_package_s_version(source, out):
    def record(**changes):
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    interrupt(source, out)
    path = out.with_name("out.partial") / "_manifest.json"
    record(version=3)
    with pytest.raises(InputError, match="written by a newer tsengine"):
        run(source, out)
    record(version=2, tsengine="0.0.1")
    result = run(source, out)
    assert result.computed == result.shards - 2


def test_a_job_with_too_many_invalid_series_fails(frame, tmp_path, out):
    source = write(pd.concat([frame, frame[frame["unique_id"] != "s2"]]), tmp_path / "input")
    with pytest.raises(InputError, match=r"29 of 30 series are invalid.*several rows.*invalid=1"):
        run(source, out)
    assert not out.exists()
    with pytest.raises(InputError, match=r"more than max_invalid=0\.9"):
        run(source, out, max_invalid=0.9)
    shutil.copytree(out.with_name("out.partial"), tmp_path / "corrected.partial")
    result = run(source, out, max_invalid=1)
    assert (result.computed, result.statuses) == (0, {"invalid": 29, "ok": 1})
    assert "invalid" not in run(source, tmp_path / "corrected", duplicates="last").statuses


def test_ctrl_c_stops_a_shard_after_a_few_series_of_many_paths(source, out, monkeypatch):
    def forecast(runner, models, panel, *rest):
        chunks.append(len(panel))
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)  # it does not wake the main one
        with contextlib.suppress(CancelledError):
            for _ in range(6000):  # until the main thread has reacted
                executors.between_steps()
                time.sleep(0.01)
        return whole(runner, models, panel, *rest)

    whole, chunks = ShardRunner._forecast, []
    monkeypatch.setattr(ShardRunner, "_forecast", forecast)
    with pytest.raises(KeyboardInterrupt):
        run(source, out, "naive", quantiles=0.5, paths=200_000)
    assert len(chunks) == 1
    assert chunks[0] <= 10
    assert not parts(out)


def test_progress_shows_the_rate_and_the_time_left():
    line = str(Progress("Forecasting", "series", 250_000, 1_000_000, 10_000.0))
    assert line == "Forecasting: 250,000 of 1,000,000 series, 10,000 series/s, 0:01:15 left"
    assert str(Progress("Fitting", "%", 40, 100, 2.0)) == "Fitting: 40%, 0:00:30 left"


def test_a_job_that_is_stopped_before_its_first_shard_keeps_its_settings(source, out):
    def stop(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(source, out, progress=stop)
    with pytest.raises(InputError, match="holds another job"):
        run(source, out, h=5)
    assert run(source, out).series == 30


def test_a_shard_that_another_job_wrote_is_never_published(source, out, expected):
    other = run(source, out.with_name("other"), model=network(seed=1), shard_rows=250)
    interrupt(source, out)
    stray = (other.path / parts(out)[0].name).replace(parts(out)[0])
    with pytest.raises(InputError, match=r"part-000000\.parquet: another job wrote it"):
        run(source, out)
    stray.unlink()
    assert_same_bits(forecasts(run(source, out)), expected)


def test_a_resumed_job_logs_its_first_estimate_at_once(source, out, monkeypatch, capsys):
    interrupt(source, out)
    monkeypatch.setattr("tsengine.progress._QUIET_SECONDS", 0)
    monkeypatch.setattr("tsengine.progress._SECONDS_BETWEEN_LOG_LINES", math.inf)
    run(source, out, progress=True)
    start, estimate = capsys.readouterr().err.splitlines()
    assert start.endswith("of 30 series")
    assert estimate.endswith("left")


def test_a_task_that_outlives_its_job_cannot_write_into_the_next(out):
    old, new = JobFolder(Location.of(out)), JobFolder(Location.of(out))
    old.prepare()
    shutil.rmtree(old.partial.path)
    new.prepare()
    for stale in pickle.loads(pickle.dumps([old.spill("spill", 0), old.part(0)])):
        with pytest.raises(FileExistsError, match="a later run took over"):
            stale.write_bytes(b"stale")
    assert not new.scratch.names()
    assert not new.part(0).exists()

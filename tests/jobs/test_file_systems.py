"""Output to file systems that have no rename. `make test-s3` also runs these on an S3 server."""

import json
import os
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import tsengine as te
from tests.cli import commands
from tests.jobs.inputs import H, assert_same_bits, forecasts, run
from tsengine.jobs.location import Location
from tsengine.jobs.output.folder import JobFolder
from tsengine.jobs.run.shard import ShardRunner

S3 = os.environ.get("TSENGINE_TEST_S3")  # a URI with {} for the path, from checks/s3.sh


@pytest.fixture(params=["arrow", "fsspec", *["s3"] * bool(S3)])
def store(request):
    """An empty folder."""
    name = f"bucket/{uuid.uuid4().hex}"
    if request.param == "s3":
        folder = Location.of(S3.format(name))
    else:
        folder = (
            Location.of(name, fs._MockFileSystem())
            if request.param == "arrow"
            else Location.of(f"memory://{name}")
        )
    folder.make_folder()
    yield folder
    folder.filesystem.delete_dir(folder.path)


def run_to(store, source, name="out", **options):
    return run(source, (store / name).path, out_filesystem=store.filesystem, **options)


def read(folder):
    return pq.read_table(folder.path, filesystem=folder.filesystem).to_pandas()


def test_the_manifest_is_written_last_and_a_job_resumes(store, by_date, expected, monkeypatch):
    def failing(runner, task, whole=ShardRunner.run):
        if task[0] >= 2:
            raise KeyboardInterrupt
        return whole(runner, task)

    def upload(location, source, whole=Location._upload):
        whole(location, source)
        written.append(location)

    out, written = store / "out", []
    with monkeypatch.context() as patch:
        patch.setattr(ShardRunner, "run", failing)
        with pytest.raises(KeyboardInterrupt):
            run_to(store, by_date, shard_rows=250)
    assert {"part-000000.parquet", "_manifest.json"} & {*out.names()} == {"part-000000.parquet"}
    with pytest.raises(te.InputError, match=r"holds another job.*out\.partial and .*out$"):
        run_to(store, by_date, h=5)

    monkeypatch.setattr(Location, "_upload", upload)
    result = run_to(store, by_date)
    assert result.computed == result.shards - 2
    assert written[-1].path == (out / "_manifest.json").path
    assert json.loads(written[-1].read_bytes())["result"]["rows"] == len(expected)
    assert store.names() == ["out"]
    assert_same_bits(read(out), expected)
    assert len(result.report()) == 30
    assert run_to(store, by_date).computed == 0


def test_input_models_and_output_may_all_be_in_the_store(store, frame, source, tmp_path):
    (store / "in").make_folder()
    for path in source.iterdir():
        (store / "in" / path.name).write_bytes(path.read_bytes())
    recipe = {"model": "rnn", "per_series": True, "steps": 5}
    options = {"filesystem": store.filesystem, "save_models": True, "shard_rows": 300}
    run_to(store, (store / "in").path, "monday", **recipe, **options)
    run_to(store, f"{store.path}/i?/*.parquet", model=(store / "monday").path, **options)
    assert_same_bits(read(store / "out"), te.Forecaster(H, **recipe).fit(frame).predict())


def test_a_refusal_leaves_nothing_and_other_files_stay(store, source):
    with pytest.raises(te.InputError, match="before the first time"):
        run_to(store, source, as_of="2020-01-01")
    assert not store.names()
    (store / "out").make_folder()
    (store / "out/part-000000.parquet").write_bytes(b"mine")
    with pytest.raises(FileExistsError, match="neither empty nor a job's"):
        run_to(store, source)
    assert (store / "out/part-000000.parquet").read_bytes() == b"mine"


def test_a_part_that_no_job_wrote_is_neither_replaced_nor_removed(store, source):
    def intrude(progress):
        if progress.stage == "Forecasting":
            mine.write_bytes(b"mine")

    mine = store / "out/part-000000.parquet"
    with pytest.raises(FileExistsError, match=r"no job wrote .*part-000000\.parquet: move it"):
        run_to(store, source, progress=intrude)
    JobFolder(store / "out").discard()
    assert mine.read_bytes() == b"mine"


def test_two_readers_of_a_file_keep_their_own_positions(store):
    (store / "file").write_bytes(b"abcd")
    with (store / "file").open() as one, (store / "file").open() as other:
        assert (one.read(2), other.read(3), one.read()) == (b"ab", b"abc", b"cd")


def test_an_upload_that_fails_leaves_no_file(store, monkeypatch):
    def half(source, target, size):
        target.write(source.read(2))
        raise ConnectionError

    monkeypatch.setattr("shutil.copyfileobj", half)
    with pytest.raises(ConnectionError):
        (store / "file").write_bytes(b"whole")
    assert not store.names()


@pytest.mark.parametrize("uri", ["memory://{}", *[S3] * bool(S3)], ids=lambda uri: uri[:2])
def test_the_command_takes_uris_and_shows_no_key(uri, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monday, tuesday = (uri.format(f"bucket/{uuid.uuid4().hex}") for _ in range(2))
    commands.run(f"rollout input --model naive --h 2 --out '{monday}'")
    shown = commands.run(f"rollout input --model '{monday}' --out '{tuesday}'").output
    assert Location.of(tuesday).name in shown
    assert "@" not in shown
    assert len(read(Location.of(tuesday))) == 60
    assert os.listdir() == ["input"]


def test_a_file_uri_is_a_local_folder(source, out, expected):
    result = run(source, out.as_uri())
    assert result.path == out
    assert_same_bits(forecasts(result), expected)


@pytest.mark.parametrize("uri", ["nosuch://key:secret@bucket/out", Path("memory://bucket/out")])
def test_a_uri_is_never_taken_for_a_path(source, uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(te.InputError, match="URI") as refusal:
        run(source, uri)
    assert "secret" not in str(refusal.value)
    assert os.listdir() == ["input"]

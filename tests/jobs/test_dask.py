"""The same shards on a real cluster of worker processes, which listens on loopback alone."""

import os
import signal

import numpy as np
import psutil
import pytest
from pyarrow import fs

import tsengine as te
from tests.jobs.inputs import H, assert_same_bits, forecasts, run
from tests.jobs.test_file_systems import S3, read
from tsengine.errors import as_flags
from tsengine.jobs.input import spill
from tsengine.jobs.location import Location

distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")

HOST = "127.0.0.1"


def local_cluster(folder, **options):
    # Without a host, Dask would look for its own address by routing towards a public one.
    return distributed.LocalCluster(
        host=HOST,
        protocol="tcp",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard_address": f"{HOST}:0"},
        threads_per_worker=1,
        local_directory=folder,
        **options,
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"processes": True, "n_workers": 2, "resources": {"slot": 1}}
    with local_cluster(tmp_path_factory.mktemp("dask"), **options) as cluster:
        yield cluster


@pytest.fixture
def on_dask(cluster):
    return {"executor": "dask", "address": cluster.scheduler_address}


def test_dask_gives_the_bits_of_a_forecaster(frame, by_date, out, on_dask, monkeypatch):
    monkeypatch.delattr(spill, "_Splitter")  # in this process: the workers partition
    recipe = {"model": "rnn", "per_series": True, "steps": 5}
    result = run(by_date, out, level=80, shard_rows=170, resources={"slot": 1}, **recipe, **on_dask)
    assert_same_bits(forecasts(result), te.Forecaster(H, **recipe).fit(frame).predict(level=80))


@pytest.mark.parametrize("kind", ["subtree", *["s3"] * bool(S3)])
def test_workers_share_a_file_system_without_a_rename(by_date, tmp_path, expected, on_dask, kind):
    out = Location.of("out", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    out = Location.of(S3.format("bucket/dask")) if kind == "s3" else out
    run(by_date, out.path, out_filesystem=out.filesystem, shard_rows=300, **on_dask)
    assert_same_bits(read(out), expected)


def test_nothing_listens_beyond_loopback(cluster, source, out, on_dask):
    processes = [psutil.Process(), *(psutil.Process(one.pid) for one in cluster.workers.values())]
    sockets = []

    def look(progress):
        if progress.stage == "Forecasting":
            sockets.extend(one for process in processes for one in process.net_connections())

    run(source, out, progress=look, **on_dask)
    assert len({one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}) >= 5
    assert {end.ip for one in sockets for end in (one.laddr, one.raddr) if end} == {HOST}


def test_retries_may_be_a_numpy_integer(source, out, on_dask):
    assert run(source, out, retries=np.int64(1), **on_dask).series == 30


def test_resources_that_no_worker_has_are_refused(source, out, on_dask):
    with pytest.raises(te.InputError, match="no Dask worker has resources="):
        run(source, out, resources={"GPU": 1}, **on_dask)


def test_a_damaged_file_is_named_from_a_worker(source, out, on_dask):
    (source / "2.parquet").write_bytes(b"PAR1")
    with pytest.raises(te.InputError, match=r"2\.parquet: it is damaged"):
        run(source, out, **on_dask)


def test_an_error_from_a_worker_names_the_flag(frame, tmp_path, out, on_dask):
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.assign(unique_id="白菜").to_csv(tmp_path / "b.csv", index=False, encoding="gbk")
    with as_flags(["encoding"]), pytest.raises(te.InputError, match=r"b\.csv.*--encoding"):
        run(tmp_path / "*.csv", out, **on_dask)


def test_the_loss_of_the_scheduler_is_named_and_the_job_resumes(by_date, out, expected):
    def close(progress):
        if progress.stage == "Partitioning" and progress.done:
            cluster.close()

    with local_cluster(out.with_name("dask"), n_workers=1, processes=False) as cluster:
        on_dask = {"executor": "dask", "address": cluster.scheduler_address}
        with pytest.raises(ConnectionError, match=r"scheduler at .* has gone away.* to resume"):
            run(by_date, out, shard_rows=50, progress=close, **on_dask)
    assert_same_bits(forecasts(run(by_date, out)), expected)


def test_no_series_is_lost_or_doubled_when_a_worker_is_killed(
    cluster, by_date, out, expected, on_dask
):
    killed = []

    def kill_a_busy_worker(progress):
        if progress.stage == "Forecasting" and progress.done and not killed:
            busiest = max(cluster.scheduler.workers.values(), key=lambda one: len(one.processing))
            killed.append(len(busiest.processing))
            os.kill(cluster.workers[busiest.name].pid, signal.SIGKILL)

    result = run(by_date, out, shard_rows=40, progress=kill_a_busy_worker, **on_dask)
    assert killed[0] > 0
    assert_same_bits(forecasts(result), expected)
    assert result.report()["unique_id"].is_unique
    assert not list(out.rglob(".*"))

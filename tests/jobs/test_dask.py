"""The same shards on a real cluster of worker processes, which listens on loopback alone."""

import os
import signal

import numpy as np
import pytest

import tsengine as te
from tests.jobs.inputs import H, assert_same_bits, forecasts, run, write
from tsengine.errors import as_flags

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")

HOST = "127.0.0.1"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # Without a host, Dask would look for its own address by routing towards a public one.
    with distributed.LocalCluster(
        host=HOST,
        dashboard_address=None,
        worker_dashboard_address=None,
        processes=True,
        n_workers=2,
        threads_per_worker=1,
        resources={"slot": 1},
        local_directory=tmp_path_factory.mktemp("dask"),
    ) as cluster:
        yield cluster


@pytest.fixture
def on_dask(cluster):
    return {"executor": "dask", "address": cluster.scheduler_address}


def test_dask_gives_the_bits_of_a_forecaster(frame, tmp_path, out, on_dask):
    recipe = {"model": "rnn", "per_series": True, "steps": 5}
    source = write(frame, tmp_path / "input", shuffle=True)
    result = run(source, out, level=80, shard_rows=170, resources={"slot": 1}, **recipe, **on_dask)
    assert_same_bits(forecasts(result), te.Forecaster(H, **recipe).fit(frame).predict(level=80))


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


def test_no_series_is_lost_or_doubled_when_a_worker_is_killed(
    cluster, source, out, expected, on_dask
):
    killed = []

    def kill_a_busy_worker(progress):
        if progress.stage == "Forecasting" and progress.done and not killed:
            busiest = max(cluster.scheduler.workers.values(), key=lambda one: len(one.processing))
            killed.append(len(busiest.processing))
            os.kill(cluster.workers[busiest.name].pid, signal.SIGKILL)

    result = run(source, out, shard_rows=20, progress=kill_a_busy_worker, **on_dask)
    assert killed[0] > 0
    assert_same_bits(forecasts(result), expected)
    assert result.report()["unique_id"].is_unique
    assert not list(out.rglob(".*"))

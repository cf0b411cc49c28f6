"""Jobs in processes of their own, which can be killed and measured."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.workloads.sales import write_parquet
from tests.jobs.inputs import assert_same_bits, network

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")


def python(*arguments):
    command, threads = [sys.executable, *map(str, arguments)], {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | threads, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_no_series_is_lost_or_doubled_by_sigkill(frame, by_date, expected, tmp_path):
    staged = [
        int(line) for line in python("-m", "tests.jobs.killing", by_date, tmp_path, 2).split()
    ]
    assert 0 in staged
    assert any(staged)
    for number in range(2):
        out = tmp_path / f"killed-{number}"
        assert_same_bits(pd.read_parquet(out), expected)
        assert sorted(pd.read_parquet(out / "_status")["unique_id"]) == sorted(
            {*frame["unique_id"]}
        )
        assert not list(out.rglob(".*"))
    assert not list(tmp_path.glob("*.partial"))


LEAST = """
import json, re, sys
from tsengine import jobs

job = dict(model=sys.argv[2], h=28, out=sys.argv[3], level=80, trained_until="never")
job |= json.loads(sys.argv[4]) | {"progress": False}
try:
    jobs.rollout(sys.argv[1], memory="1MB", **job)
except ValueError as refusal:
    least = re.search(r'at least memory="(\\d+)MB"', str(refusal))[1]
print(least, jobs.rollout(sys.argv[1], memory=least + "MB", **job).series)
print(open("/proc/self/status").read())
"""


def assert_within_the_least_memory(folder, model, series, **options):
    model.save(folder / "network")
    paths = (folder / name for name in ("input", "network", "out"))
    printed = python("-c", LEAST, *paths, json.dumps(options))
    assert int(printed.split()[1]) == series
    assert 1024 * int(re.search(r"VmHWM:\s+(\d+)", printed)[1]) <= int(printed.split()[0]) * 10**6


def test_the_least_memory_that_is_accepted_bounds_the_peak(tmp_path):
    write_parquet(tmp_path / "input", 13_000, "by date")
    assert_within_the_least_memory(tmp_path, network(), 13_000)


def test_it_also_bounds_a_backtest_with_many_inputs_and_long_ids(tmp_path):
    series, step = np.divmod(np.arange(600_000, dtype=np.int32), 300)
    ids = pa.DictionaryArray.from_arrays(series, [f"{n:0400}" for n in range(2000)])
    inputs = {f"x{n}": (step + n) % 7 / 7 for n in range(30)}
    table = pa.table({"unique_id": ids, "ds": step, "y": np.sin(step)} | inputs)
    pq.write_table(table, tmp_path / "input")
    model = network(roles=["target", *["future"] * 30])
    assert_within_the_least_memory(
        tmp_path, model, 2000, inputs=list(inputs), n_windows=2, level=None
    )

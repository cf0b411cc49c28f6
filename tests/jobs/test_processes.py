"""Jobs in processes of their own, which can be killed and measured."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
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
import re, sys
from tsengine import jobs

job = dict(model=sys.argv[2], h=28, out=sys.argv[3], level=80, trained_until="never")
job["progress"] = False
try:
    jobs.rollout(sys.argv[1], memory="1MB", **job)
except ValueError as refusal:
    least = re.search(r'at least memory="(\\d+)MB"', str(refusal))[1]
print(least, jobs.rollout(sys.argv[1], memory=least + "MB", **job).series)
print(open("/proc/self/status").read())
"""


def test_the_least_memory_that_is_accepted_bounds_the_peak(tmp_path):
    write_parquet(tmp_path / "input", 13_000, "by date")
    network().save(tmp_path / "network")
    printed = python("-c", LEAST, tmp_path / "input", tmp_path / "network", tmp_path / "out")
    bound, series = map(int, printed.split()[:2])
    assert series == 13_000
    assert 1024 * int(re.search(r"VmHWM:\s+(\d+)", printed)[1]) <= bound * 10**6

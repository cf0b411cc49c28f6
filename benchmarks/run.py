"""One run of the benchmarks, to a results file."""

import os
import platform
import re
import subprocess
from datetime import date
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch

import tsengine as te
from benchmarks import roofline, timing
from benchmarks.cases.base import Row
from benchmarks.report.results import Record, Results

_PACKAGES = ("torch", "jax", "onnxruntime", "pandas", "pyarrow")


def run(
    rows: list[Row], out: Path, seconds_per_round: float
) -> tuple[Results, pytest.ExitCode | int]:
    """The results, and how pytest ended. The file is saved after each row."""
    results, commit = Results(_machine(), []), _commit()

    def keep(record: Record) -> None:
        record.measured = f"{date.today()} at {commit}"
        results.rows.append(record)
        results.save(out)

    arguments = [
        timing.__file__,
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "--disable-warnings",
    ]
    arguments += ["--benchmark-quiet", "--benchmark-min-rounds=3"]
    arguments += [f"--benchmark-max-time={seconds_per_round}"]
    os.environ["PYTHONPATH"] = str(Path(te.__file__).parents[1])  # for the rows' subprocesses
    with TemporaryDirectory() as cache:  # an earlier run's would hide torch.compile's time
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        status = pytest.main(arguments, [timing.Plugin(rows, keep)])
    return results, status


def _machine() -> dict:
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    installed = {package.name: package.version for package in distributions()}
    return {
        "processor": named[1] if named else platform.machine(),
        "instruction set": te.instruction_set(),
        "threads": torch.get_num_threads(),
        "versions": {"Python": platform.python_version()}
        | {name: installed[name] for name in _PACKAGES if name in installed},
        "GFLOP/s": 2 * roofline.multiply_adds_per_second(4) / 1e9,
        "GB/s": roofline.bytes_per_second(1 << 29) / 1e9,
    }


def _commit() -> str:
    described = ["git", "describe", "--always", "--dirty=+"]
    found = subprocess.run(described, cwd=Path(te.__file__).parent, capture_output=True, text=True)
    return found.stdout.strip() or "no commit"

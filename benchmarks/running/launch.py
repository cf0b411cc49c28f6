"""Sets a run up: its cores, its workers' environment and, on a GPU host, the package."""

import json
import math
import os
import subprocess
import sys
import time
import tomllib
from argparse import Namespace
from datetime import date
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.report.results import ROOT
from benchmarks.running import building
from benchmarks.running.pool import Pool
from benchmarks.running.schedule import FRUGAL_JAX, Run

GPU_SECONDS = 465
_SECONDS_TO_END = 10  # for stopping the workers, and printing
_MAX_PROCESSES = 15  # each holds a CUDA context, of about half a gigabyte


def launch(options: Namespace) -> Run:
    """The run once it has ended, whether by itself, at its deadline or by an interrupt."""
    on_cpu, on_gpu = options.device == "cpu", options.device == "cuda"
    seconds = options.seconds or (GPU_SECONDS if on_gpu else math.inf)
    deadline = time.monotonic() + seconds - _SECONDS_TO_END
    processes = options.workers or min(_MAX_PROCESSES, len(os.sched_getaffinity(0)) - 1)
    tests = not (on_cpu or options.no_tests)
    testers = processes // 2 * tests
    if on_cpu:
        _pin_to_cores(options.threads)
    if on_gpu:
        building.require_gpu()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        site = building.site(Path(folder), deadline) if on_gpu else ROOT
        environment = _environment(options, site, Path(folder))
        with Pool(_worker(options, testers), site, environment, log_of(options.out)) as pool:
            workers = 1 if on_cpu else max(1, processes - testers + tests)
            run = Run(pool, options.out, deadline, _provenance(), options.resume, tests, workers)
            try:
                run.execute()
            except KeyboardInterrupt:
                run.faults.append("the run was interrupted: --resume goes on with it")
    return run


def log_of(out: Path) -> Path:
    return out.with_suffix(".log")


def _pin_to_cores(threads: int) -> None:
    """Every runner gets the same cores, also those that take no number of threads."""
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= threads <= len(cores):
        raise ValueError(f"--threads must be from 1 to {len(cores)} here, got {threads}")
    os.sched_setaffinity(0, cores[:threads])


def _worker(options: Namespace, testers: int) -> list[str]:
    selection = {name: getattr(options, name) for name in ("quick", "headline", "only", "device")}
    for name in ("models", "data"):
        selection[name] = (path := getattr(options, name)) and str(path.resolve())
    seconds = 0.06 if options.device != "cpu" else 0.1 if options.quick else 0.2
    given = {"selection": selection | {"peers": not options.no_peers}}
    given |= {"seconds_per_round": seconds, "testers": testers}
    return [sys.executable, "-m", "benchmarks.running.worker", json.dumps(given)]


def _environment(options: Namespace, site: Path, scratch: Path) -> dict[str, str]:
    """The caches start empty, as an earlier run's would hide the time that compiling takes."""
    threads = str(options.threads if options.device == "cpu" else 1)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])),
        "TMPDIR": str(scratch),  # so that a stopped worker leaves nothing
        "OMP_NUM_THREADS": threads,
        "MKL_NUM_THREADS": threads,
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "JAX_PLATFORMS": "cuda" if options.device == "cuda" else "cpu",  # with no fallback
    }
    if options.device == "cpu":
        return environment
    environment.pop("TSENGINE_BACKEND", None)
    return environment | {
        "TRITON_INTERPRET": str(int(options.device == "interpreter")),
        "TRITON_CACHE_DIR": str(scratch / "triton"),
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.4",  # JAX keeps what it has once taken
        FRUGAL_JAX: "platform",
    }


def _provenance() -> dict[str, str]:
    project = ROOT / "pyproject.toml"  # an editable install's metadata may be older
    declared = tomllib.loads(project.read_text("utf-8")) if project.exists() else {}
    version = declared.get("project", {}).get("version") or metadata.version("tsengine")
    command = "git describe --always --dirty=+"  # by a shell, as a GPU host may have no git
    found = subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, text=True)
    return {
        "version": version,
        "measured": f"{date.today()} at {found.stdout.strip() or 'no commit'}",
    }

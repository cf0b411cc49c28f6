"""Builds the package in a scratch folder, with what the host's Python already has."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.gpu_report.pool import stop

ROOT = Path(__file__).resolve().parents[2]
_LEFT_OUT = shutil.ignore_patterns("*.so", "__pycache__")


class BuildError(Exception):
    pass


def build(scratch: Path, deadline: float, root: Path = ROOT) -> Path:
    """Returns a folder that holds the built package and the benchmarks."""
    source, site, log = scratch / "source", scratch / "site", scratch / "build.log"
    # pip builds in place, where it would find, and leave, the files of other builds.
    for folder in ("csrc", "tsengine"):
        shutil.copytree(root / folder, source / folder, ignore=_LEFT_OUT)
    for name in ("pyproject.toml", "setup.py", "README.md", "MANIFEST.in"):
        shutil.copy(root / name, source)
    command = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps"]
    command += ["--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    command += ["--target", str(site), str(source)]
    print("Building the package", flush=True)
    with log.open("w") as output:
        pip = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        pip.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        raise BuildError("the build ran out of time") from None
    finally:
        stop(pip)
    if pip.returncode:
        raise BuildError(f"the build failed:\n{log.read_text(errors='replace')[-3000:]}")
    shutil.copytree(root / "benchmarks", site / "benchmarks", ignore=_LEFT_OUT)
    return site


def environment(site: Path, scratch: Path, toy: bool) -> dict[str, str]:
    """A worker's. The caches carry compiled code from the parallel stage to the timed one."""
    inherited = {name: value for name, value in os.environ.items() if name != "TSENGINE_BACKEND"}
    return inherited | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])),
        "OMP_NUM_THREADS": "1",
        "TRITON_INTERPRET": str(int(toy)),
        "TRITON_CACHE_DIR": str(scratch / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "JAX_PLATFORMS": "cpu" if toy else "cuda",  # so that JAX fails, rather than take the CPU
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.4",  # JAX keeps what it has once taken
    }

"""Gets a GPU host ready, with what its Python already has and no package index."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.report.results import ROOT
from benchmarks.running.pool import stop

_LEFT_OUT = shutil.ignore_patterns("*.so", "__pycache__")


def require_gpu() -> None:
    probe = "import torch, triton; assert torch.cuda.is_available(), 'torch sees no GPU'"
    if reason := _why_not(probe):
        raise ValueError(f"--device cuda needs torch, Triton and a GPU: {reason}")


def site(scratch: Path, deadline: float) -> Path:
    """A folder with the package, the benchmarks and the tests: the checkout, if it is built."""
    return build(scratch, deadline) if _why_not("import tsengine.backends") else ROOT


def build(scratch: Path, deadline: float) -> Path:
    source, target, log = scratch / "source", scratch / "site", scratch / "build.log"
    # pip builds in place, where it would find, and leave, the files of other builds.
    for folder in ("csrc", "tsengine"):
        shutil.copytree(ROOT / folder, source / folder, ignore=_LEFT_OUT)
    for name in ("pyproject.toml", "setup.py", "README.md", "MANIFEST.in"):
        shutil.copy(ROOT / name, source)
    command = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps"]
    command += ["--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    command += ["--target", str(target), str(source)]
    print("Building the package", flush=True)
    with log.open("w") as output:
        pip = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        pip.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        raise ValueError("the build ran out of time") from None
    finally:
        stop(pip)
    if pip.returncode:
        raise ValueError(f"the build failed:\n{log.read_text(errors='replace')[-3000:]}")
    for folder in ("benchmarks", "tests"):
        shutil.copytree(ROOT / folder, target / folder, ignore=_LEFT_OUT)
    shutil.copy(ROOT / "pyproject.toml", target)  # for pytest's settings
    return target


def _why_not(code: str) -> str | None:
    """Why a new Python fails on it, if it does."""
    command = [sys.executable, "-c", code]
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=90)
    except subprocess.TimeoutExpired:
        return "torch did not answer"
    return (done.stderr.strip() or "torch crashed").splitlines()[-1] if done.returncode else None

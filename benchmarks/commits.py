"""Runs today's benchmarks on the engine of any commit, and leaves the checkout alone."""

import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.report.results import ROOT, Results

_ROUNDS = 2  # the commits are interleaved, as runners are


def measure(names: list[str], options: list[str]) -> list[list[Results]]:
    """For each commit, its runs."""
    sites = [_built(commit) for commit in [_resolved(name) for name in names]]
    rounds = [[_run(site, options) for site in sites] for _ in range(_ROUNDS)]
    return [list(runs) for runs in zip(*rounds, strict=True)]


def _resolved(name: str) -> str:
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if found.returncode:
        raise ValueError(f"{name!r} is neither a results file nor a commit")
    return found.stdout.strip()


def _built(commit: str) -> Path:
    """A folder with the commit's package, which is kept for the next comparison."""
    site = ROOT / "build" / "commits" / commit
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation"]
    if not (site / "tsengine").exists():
        print(f"Compiling {commit[:7]}, which takes a minute or two", flush=True)
        source = f"git+{ROOT.as_uri()}@{commit}"
        subprocess.run([*install, "--no-deps", "--upgrade", "--target", site, source], check=True)
    (package,) = distributions(path=[str(site)])  # it may need libraries that today's does not
    needed = [library for library in package.requires or [] if "extra ==" not in library]
    subprocess.run([*install, *needed], check=True)
    for folder in ("benchmarks", "examples"):
        shutil.rmtree(site / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, site / folder)
    return site


def _run(site: Path, options: list[str]) -> Results:
    """Python looks in its working folder first, and so finds that commit's package."""
    with TemporaryDirectory() as folder:
        out = Path(folder, "results.json")
        command = [sys.executable, "-m", "benchmarks", "run", "--no-peers", "--silent", *options]
        subprocess.run([*command, "--out", out], cwd=site, check=True)
        return Results.load(out)

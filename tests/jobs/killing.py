"""Runs a job in forks of itself, and kills each at a random moment until one finishes.

    python -m tests.jobs.killing INPUT FOLDER JOBS

Forks save importing torch each time. For each kill it prints how many shards were staged.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

from tests.jobs.inputs import run


def die_during(stage):
    def watch(progress):
        if progress.stage == stage and progress.done:
            os.kill(os.getpid(), signal.SIGKILL)

    return watch


def attempt(source, out, patience, progress=False):
    """Whether the job ended by itself within `patience` seconds."""
    if not (child := os.fork()):
        run(source, out, shard_rows=150, progress=progress)
        os._exit(0)
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            assert status in (0, signal.SIGKILL)
            return status == 0
        time.sleep(0.001)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return False


def main(source, folder, jobs):
    moments, started = random.Random(0), time.monotonic()
    assert attempt(source, folder / "whole", 120)
    usual = time.monotonic() - started
    for number in range(jobs):
        out, longest = folder / f"killed-{number}", 0.6 * usual
        # These kills are sure to fall at the start and in each stage, however busy the machine.
        stages = [(120, die_during(stage)) for stage in ("Partitioning", "Forecasting")]
        sure = iter([(0,), *stages] if number == 0 else [])
        while not attempt(source, out, *next(sure, [moments.uniform(0.2, 1) * longest])):
            assert not out.exists() or (out / "_manifest.json").exists()
            print(len(list(folder.glob(f"{out.name}.partial/_staged/part-*"))), flush=True)
            longest *= 1.05


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))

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


def die_after_a_shard(progress):
    if progress.stage == "Forecasting" and progress.done:
        os.kill(os.getpid(), signal.SIGKILL)


def attempt(source, out, patience, progress=False):
    """Whether the job ended by itself within `patience` seconds."""
    if not (child := os.fork()):
        run(source, out, shard_rows=90, progress=progress)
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
        # Two kills are sure to fall before the first shard and after it, however busy the machine.
        sure = iter([(0,), (120, die_after_a_shard)] if number == 0 else [])
        while not attempt(source, out, *next(sure, [moments.uniform(0.2, 1) * longest])):
            assert not out.exists() or (out / "_manifest.json").exists()
            print(len(list(folder.glob(f"{out.name}.partial/_staged/part-*"))), flush=True)
            longest *= 1.05


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))

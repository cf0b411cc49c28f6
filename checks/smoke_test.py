"""Checks this environment's tsengine: its threads, and a forecast in the current folder."""

import csv
import re
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import psutil
import torch

import tsengine as te

WEEK = (10, 12, 15, 19, 30, 42, 25)
DAYS, STORES = 20 * len(WEEK), (1, 2, 3)


def write_sales(path: Path) -> None:
    rows = [
        f"store {store},{date(2024, 1, 1) + timedelta(day)},{store * WEEK[day % 7] + day % 3}"
        for store in STORES
        for day in range(DAYS)
    ]
    path.write_text("\n".join(["store,date,sales", *rows, ""]))


def check_threads(threads: int = 4) -> None:
    """The kernels must start a pool that lasts, and torch must then have no need of another."""
    torch.set_num_threads(threads)
    network = te.Network(7, [te.layers.GRU(16), te.layers.Last(), te.layers.Dense(1)])
    history, process = torch.rand(1000, 7), psutil.Process()  # too small for torch's own threads
    te.rollout(network, history[:1], 1)  # its imports may start threads too
    before = process.num_threads()
    te.rollout(network, history, 20)
    by_kernels = process.num_threads() - before
    torch.ones(1 << 22).sum()
    by_torch = process.num_threads() - before - by_kernels
    print(f"On {threads} threads, the kernels start {by_kernels}, and torch {by_torch} more")
    if (by_kernels, by_torch) != (threads - 1, 0):
        sys.exit("the kernels do not share torch's threads")
    if sys.platform == "linux":
        runtimes = {m.path for m in process.memory_maps() if re.search("/lib[gi]?omp", m.path)}
        print("OpenMP:", *runtimes)
        if len(runtimes) != 1:
            sys.exit("the process should have one OpenMP runtime")


def main() -> None:
    if not Path(te.__file__).is_relative_to(sys.prefix):
        sys.exit(f"tsengine comes from {te.__file__}, which is outside {sys.prefix}")
    check_threads()
    program = Path(sys.prefix, "bin", "tsengine")
    subprocess.run([program, "info", "--check"], check=True)

    write_sales(Path("sales.csv"))
    command = [str(program), "forecast", "sales.csv", "--h", "7", "--level", "80"]
    table = subprocess.check_output(command, text=True)
    forecasts = [float(row["forecast"]) for row in csv.DictReader(table.splitlines())]
    expected = [store * sales + 1 for store in STORES for sales in WEEK]
    if not all(abs(got - wanted) < 2 for got, wanted in zip(forecasts, expected, strict=True)):
        sys.exit(f"the forecasts should be near {expected}, but are {forecasts}")


if __name__ == "__main__":
    main()

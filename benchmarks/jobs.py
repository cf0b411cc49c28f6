"""A rollout job's time and peak memory, beside pyarrow just reading and writing as much.

    python -m benchmarks.jobs FOLDER

It writes 200 million rows, first grouped and then shuffled, and removes them afterwards.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

POINTS, H, FILES = 200, 28, 20
FIRST_DAY = np.datetime64("2024-01-01", "us")
DAY = np.timedelta64(1, "D")
# Other jobs, each with the number of files that it takes from the small input.
KINDS = [
    (FILES, {}),
    (FILES, {"level": [80, 95]}),
    (FILES, {"n_windows": 4}),
    (8, {"quantiles": [0.1, 0.9], "noise": 0.3}),
    (4, {"quantiles": [0.1, 0.9]}),
    (FILES, {"model": "rnn"}),
    (4, {"model": "auto"}),
    (4, {"model": "rnn", "per_series": True}),
]


def ids(series: int) -> pa.Array:
    digits = pc.utf8_lpad(pa.array(np.arange(series)).cast(pa.string()), 7, "0")
    return pc.binary_join_element_wise("sku-", digits, "")


def generate(folder: Path, series: int, shuffled: bool) -> None:
    """Daily series with a weekly pattern, in files that pyarrow writes with its defaults."""
    folder.mkdir()
    names, rows, random = ids(series), series * POINTS, np.random.default_rng(0)
    order = np.arange(rows, dtype=np.uint32)
    if shuffled:
        random.shuffle(order)
    for number, part in enumerate(np.array_split(order, FILES)):
        which, step = np.divmod(part, POINTS)
        values = 5 + which % 7 + np.sin(2 * np.pi * np.arange(7) / 7)[step % 7]
        columns = {
            "unique_id": names.take(which),
            "ds": FIRST_DAY + step.astype(np.int64) * DAY,
            "y": values + random.random(len(part)),
        }
        pq.write_table(pa.table(columns), folder / f"{number:02}.parquet")


def save_network(path: Path) -> None:
    import tsengine as te

    layers = [te.layers.RNN(8, "relu"), te.layers.Last(), te.layers.Dense(1)]
    te.Network(7, [te.layers.Scale(8.0, 3.0), *layers, te.layers.Unscale()]).save(path)


def pyarrow_alone(source: Path, out: Path, series: int) -> None:
    """Prints the seconds in `read_table` and `write_table`. Start-up and building are not timed."""
    files, share = sorted(source.iterdir()), series // FILES
    names, random, seconds = ids(series), np.random.default_rng(0), 0.0
    out.mkdir()
    for number, file in enumerate(files):
        columns = {
            "unique_id": names.take(number * share + np.repeat(np.arange(share), H)),
            "ds": np.tile(FIRST_DAY + (POINTS + np.arange(H)) * DAY, share),
            "forecast": random.random(share * H, np.float32).astype(np.float64),
        }
        forecasts, started = pa.table(columns), time.perf_counter()
        pq.read_table(file)
        pq.write_table(forecasts, out / file.name)
        seconds += time.perf_counter() - started
    print(seconds)


def rates(folder: Path, series: int, memory: str) -> None:
    """Prints how fast shards run, which is the part of each job that grows with its input."""
    from tsengine import jobs

    generate(folder / "input", series, shuffled=False)
    os.sync()
    files = sorted((folder / "input").iterdir())
    print("\n| Options | Series/s |\n|---|--:|")
    for count, options in KINDS:
        seen, job = [], {"model": folder / "rnn.safetensors", "h": H, "memory": memory} | options
        size = series * POINTS // FILES // (1 if count == FILES else 2)
        jobs.rollout(
            files[:count], out=folder / "out", shard_rows=size, progress=seen.append, **job
        )
        shutil.rmtree(folder / "out")
        print(f"| {options} | {seen[-1].per_second:,.0f} |")


def run(*arguments: object) -> tuple[float, int, str]:
    """A Python process' seconds from start to exit, its peak resident bytes, and its output."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - started, 1024 * usage.ru_maxrss, output


def apart(function: str, *arguments: object) -> str:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    code = f"from benchmarks.jobs import *; from pathlib import *; {function}(*{arguments!r})"
    return run("-c", code)[2]


def measure(folder: Path, series: int, shuffled: bool, options: argparse.Namespace) -> None:
    source, out, network = folder / "input", folder / "out", folder / "rnn.safetensors"
    apart("generate", source, series, shuffled)
    os.sync()
    command = ["rollout", source, "--model", network, "--h", H, "--out", out]
    baselines, jobs, peaks = [], [], []
    for _ in range(1 if shuffled else options.repeats):
        baselines.append(float(apart("pyarrow_alone", source, out, series)))
        shutil.rmtree(out)
        program = "from tsengine.cli import main; main()"
        seconds, peak, _ = run("-c", program, *command, "--memory", options.memory)
        written = sum(pq.read_metadata(part).num_rows for part in out.glob("*.parquet"))
        if written != series * H:
            sys.exit(f"the job wrote {written:,} rows")
        shutil.rmtree(out)
        jobs.append(seconds)
        peaks.append(peak)
    shutil.rmtree(source)
    job, baseline = statistics.median(jobs), statistics.median(baselines)
    print(
        f"| {series:,}, {'shuffled' if shuffled else 'grouped'} "
        f"| {job:.1f} ({min(jobs):.1f} to {max(jobs):.1f}) | {baseline:.2f} "
        f"| {job / baseline:.2f} | {max(peaks) / 1e6:,.0f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--series", type=int, default=1_000_000)
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        apart("save_network", Path(name, "rnn.safetensors"))
        print("| Series | Job s | pyarrow s | Ratio | Peak MB |\n|---|--:|--:|--:|--:|")
        # The smallest shows what starting Python and torch costs.
        for series in (FILES, options.series // 10, options.series):
            measure(Path(name), series, False, options)
        for series in (options.series // 10, options.series):
            measure(Path(name), series, True, options)
        print(apart("rates", Path(name), options.series // 10, options.memory))


if __name__ == "__main__":
    main()

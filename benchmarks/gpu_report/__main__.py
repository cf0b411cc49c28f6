import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.gpu_report import building, schedule, table
from benchmarks.gpu_report.pool import Pool
from benchmarks.gpu_report.results import Results

NO_GPU = 2
_MAX_WORKERS = 15  # each holds a CUDA context, of about half a gigabyte
_SECONDS_TO_END = 10  # for stopping the workers, and writing the file


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report")
    build = building.ROOT / "build"
    add = parser.add_argument
    add("--out", type=Path, default=build / "gpu-report.json", help="the results file")
    add("--scratch", type=Path, default=build, help="where to make the folder gpu-report-scratch")
    add("--seconds", type=float, default=465, help="the time for everything")
    add("--only", default="", help="a regular expression for the checks and rows to run")
    add("--workers", type=int, default=min(_MAX_WORKERS, len(os.sched_getaffinity(0)) - 1) or 1)
    add("--toy", action="store_true", help="try the logic in Triton's interpreter, on the CPU")
    options = parser.parse_args(arguments)
    if options.workers < 1:
        parser.error(f"--workers must be at least 1, got {options.workers}")
    return options


def why_no_gpu() -> str | None:
    probe = "import torch, triton; assert torch.cuda.is_available(), 'torch sees no GPU'"
    try:
        answer = subprocess.run(
            [sys.executable, "-c", probe], capture_output=True, text=True, timeout=90
        )
    except subprocess.TimeoutExpired:
        return "torch did not answer"
    return (
        (answer.stderr.strip() or "torch crashed").splitlines()[-1] if answer.returncode else None
    )


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    deadline = time.monotonic() + options.seconds - _SECONDS_TO_END
    results = Results(options.out, options.toy, options.seconds, options.only)
    if not options.toy and (reason := why_no_gpu()):
        print(f"The report needs torch, Triton and a GPU: {reason}", file=sys.stderr)
        return NO_GPU

    scratch = options.scratch.resolve() / "gpu-report-scratch"
    if scratch.exists():
        shutil.rmtree(scratch)  # with the compilers' caches, so that every run is alike
    scratch.mkdir(parents=True)
    try:
        site = building.ROOT if options.toy else building.build(scratch, deadline)
        results.reached("built")
        command = [sys.executable, "-m", "benchmarks.gpu_report.worker", *["--toy"] * options.toy]
        environment = building.environment(site, scratch, options.toy)
        with Pool(command, site, environment, scratch) as pool:
            schedule.run(pool, results, options.only, options.workers, deadline)
    except (building.BuildError, schedule.NoPlan) as error:
        results.stopped = str(error)
    except KeyboardInterrupt:
        results.stopped = "it was interrupted"
    finally:
        results.write()
    print(table.render(results.document()), f"Results: {results.path}", sep="\n")
    return 1 if results.faults() else 0


if __name__ == "__main__":
    for name in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(name, signal.default_int_handler)
    sys.exit(main())

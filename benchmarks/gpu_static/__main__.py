import argparse
import gc
import os
import re
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import triton

from benchmarks.gpu_static.compiler import GPUS, Compiled, compiling_for
from benchmarks.gpu_static.loops import instructions_per_step
from benchmarks.workloads.graphs import RESIDUAL_TCN, TRAINING
from benchmarks.workloads.kernels import SHAPES, Convolution, Recurrence, output
from benchmarks.workloads.rollouts import WORKLOADS, Workload
from benchmarks.workloads.training import SALES, SHUFFLED_SALES, Training

_LARGE, _SMALL = 512, 2  # batches, for a GPU of two multiprocessors
_COLUMNS = (
    "Row",
    "Kernel",
    "Instructions",
    "Registers",
    "Spilled bytes",
    "Shared bytes",
    "Seconds",
)


def _roll(workload: Workload, sequences: int) -> None:
    replace(workload, sequences=sequences).engine()()


def _both_passes(shape: Convolution | Recurrence, batch: int) -> None:
    x, _, ours = replace(shape, batch=batch).parts
    output(ours, x).sum().backward()


def _train(job: Training) -> None:
    with warnings.catch_warnings():  # as no kernel runs, no model sees a target
        warnings.filterwarnings("ignore", ".* had no target")
        replace(job, models=min(job.models, 2), epochs=1).engine()()


def rows() -> dict[str, Callable[[], None]]:
    """A row that needs no new kernel prints nothing."""
    found: dict[str, Callable[[], None]] = {}
    for size, suffix in ((_LARGE, ""), (_SMALL, ", small batch")):
        for load in (*WORKLOADS, RESIDUAL_TCN):
            found[load.name + suffix] = partial(_roll, load, size)
        for shape in SHAPES:
            found[re.sub(r" batch [\d,]+", "", str(shape)) + suffix] = partial(
                _both_passes, shape, size
            )
    found["Training sales RNNs in order"] = partial(_train, SALES)
    found["Training sales RNNs shuffled"] = partial(_train, SHUFFLED_SALES)
    for job in TRAINING[:2]:
        found[f"Training one {job.name.partition(',')[0]}"] = partial(_train, job)
    return found


def _line(row: str, compiled: Compiled) -> str:
    used, count = compiled.resources(), instructions_per_step(compiled)
    numbers = (count, used["registers"], used["spilled"], used["shared"])
    cells = ("" if number is None else f"{number:,.0f}" for number in numbers)
    return " | ".join(["", row, compiled.name, *cells, f"{compiled.seconds:.1f}", ""]).strip()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_static")
    parser.add_argument("--gpu", default="sm_90", choices=[name for name in GPUS if "sm" in name])
    parser.add_argument("--only", default="", help="a regular expression for the rows")
    options = parser.parse_args()
    torch.manual_seed(0)
    gc.disable()  # Triton's front end makes many small objects, and the process is short
    print(f"Compiled for {options.gpu} by Triton {triton.__version__}\n")
    print("|", " | ".join(_COLUMNS), "|\n|---|---|" + "--:|" * (len(_COLUMNS) - 2))
    with tempfile.TemporaryDirectory() as cache, compiling_for(options.gpu) as kernels:
        os.environ["TRITON_CACHE_DIR"] = cache
        for row, run in rows().items():
            if re.search(options.only, row):
                run()
                print(*(_line(row, one) + "\n" for one in kernels), sep="", end="", flush=True)
                kernels.clear()


if __name__ == "__main__":
    main()

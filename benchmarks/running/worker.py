"""A process that answers tasks: one line of JSON in, and one out. Its argument has the options."""

import gc
import json
import os
import subprocess
import sys
import traceback
from dataclasses import asdict
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import torch

from benchmarks.cases.base import Row
from benchmarks.running.devices import DEVICES
from benchmarks.running.pool import Answer, Task
from benchmarks.running.timing import RowTimer
from benchmarks.selection import Selection

#: Those that the interpreter cannot stand in for.
GPU_TESTS = (
    *(
        f"tests/gpu/test_{name}.py"
        for name in ("stress", "full_size", "cuda", "devices", "forecasts")
    ),
    "tests/nn/compiler/test_cuda.py",
)
_FOR_FORECASTS = ("msgspec", "pandas", "pyarrow")  # without them, test_forecasts.py skips itself


class Worker:
    def __init__(self, selection: Selection, seconds_per_round: float, testers: int) -> None:
        self._selection, self._seconds, self._testers = selection, seconds_per_round, testers
        self._device = DEVICES[selection.device]()
        self._held: dict[int, RowTimer] = {}  # the row whose runners are taking turns

    def answer(self, task: Task) -> Answer:
        try:
            answer = self._do(task)
        except Exception as error:
            traceback.print_exc()
            kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
            answer = {"failure": f"{kind}{error}"}
        if task.action == "compile" or "failure" in answer:
            self._drop_row()
        return answer if self._device.tidy() else answer | {"spoilt": True}

    def _do(self, task: Task) -> Answer:
        if task.action == "plan":
            return self._plan()
        if task.action == "test":
            return self._test()
        if task.row not in self._held:
            self._drop_row()
            self._held[task.row] = RowTimer(self._rows[0][task.row], self._device)
        if task.action == "compile":
            return self._held[task.row].compile(task.runner)
        return self._held[task.row].time(task.runner, self._seconds)

    @cached_property
    def _rows(self) -> tuple[list[Row], list[str]]:
        return self._selection.rows()

    def _drop_row(self) -> None:
        self._held.clear()
        gc.collect()

    def _plan(self) -> Answer:
        def described(row: Row) -> dict[str, Any]:
            runners = [runner for runner in row.runners if not row.unsupported(runner)]
            fields = ("section", "name", "scale", "rounds", "omitted")
            return {name: getattr(row, name) for name in fields} | {"runners": runners}

        rows, notes = self._rows
        on_gpu = self._selection.device == "cuda"
        if lacking := ", ".join(name for name in _FOR_FORECASTS if not find_spec(name)):
            notes = [*notes, f"the GPU tests of forecasters and jobs, which need {lacking}"]
        return {
            "rows": list(map(described, rows)),
            "notes": notes,
            "machine": asdict(self._device.describe()),
            "gpu_gigabytes": torch.cuda.mem_get_info()[1] / 2**30 if on_gpu else 0,
        }

    def _test(self) -> Answer:
        parallel = [f"-n{self._testers}", "--dist=worksteal"] * (
            self._testers > 1 and bool(find_spec("xdist"))
        )
        command = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider"]
        done = subprocess.run([*command, "-ra", *parallel, *GPU_TESTS], stdin=subprocess.DEVNULL)
        return {"failure": "some failed"} if done.returncode else {}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    options = json.loads(sys.argv[1])
    worker = Worker(Selection(**options.pop("selection")), **options)
    for line in sys.stdin:
        print(json.dumps(worker.answer(Task(*json.loads(line)))), file=answers, flush=True)


if __name__ == "__main__":
    main()

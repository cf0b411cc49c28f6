"""A process that answers tasks: one line of JSON in, and one out."""

import gc
import json
import os
import sys
import traceback
from functools import lru_cache

import torch

import tsengine as te
from benchmarks.gpu_report import (
    first_call,
    kernel_rows,
    parity,
    rollout_rows,
    stress,
    training_rows,
)
from benchmarks.gpu_report.machine import Machine, choose
from benchmarks.gpu_report.measuring import Mismatch, Row, ceilings, measure
from benchmarks.gpu_report.pool import Answer, Task
from benchmarks.gpu_report.results import ENGINE, WITH_TF32

CHECKS = stress.CHECKS | parity.CHECKS
_NO_ROOM = ("out of memory", "resource_exhausted", "alloc_failed", "allocation_failed")


def rows_on(machine: Machine) -> dict[str, Row]:
    """By importance: rollouts and training before kernels, and large sizes before small."""
    kinds = [(rollout_rows, training_rows), (kernel_rows,)]
    return {
        row.name: row
        for modules in kinds
        for scale in ((1,) if machine.toy else (100, 1))
        for module in modules
        for row in module.rows(machine, scale)
    }


class Worker:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        # A row holds its data, which its runners share, until another row is wanted.
        self._row = lru_cache(maxsize=1)(lambda name: rows_on(machine)[name])

    def answer(self, task: Task) -> Answer:
        try:
            with te.backend("triton"):  # neither the rule on sizes nor a fallback may stand in
                answer = {"status": "ok"} | self._do(task)
        except Exception as error:
            answer = _failure(error)
        if task.action != "time":
            self._row.cache_clear()
        if task.heavy or answer["status"] != "ok":
            gc.collect()
        return answer if self._machine.tidy() else answer | {"spoilt": True}

    def _do(self, task: Task) -> Answer:
        machine = self._machine
        torch.backends.cudnn.allow_tf32 = WITH_TF32 in task.runner  # as it is by default
        match task.action:
            case "plan":
                return self._plan()
            case "check":
                return {"share_of_allowed_error": max(CHECKS[task.name](machine))}
            case "first call":
                return first_call.measure(task.name, machine.device)
            case "ceilings":
                return ceilings(machine)
            case "compile":
                self._row(task.name).prepare(task.runner)()
                machine.wait()
                return {}
            case "time":
                row = self._row(task.name)
                answer = measure(machine, row, task.runner)
                return answer | row.facts() if task.runner == ENGINE else answer
        raise ValueError(f"there is no action {task.action!r}")

    def _plan(self) -> Answer:
        return {
            "machine": self._machine.describe(),
            "checks": [{"name": name, "heavy": name in stress.HEAVY} for name in CHECKS],
            "first_calls": [{"name": name} for name in first_call.CALLS],
            "rows": [row.describe() for row in rows_on(self._machine).values()],
        }


def _failure(error: Exception) -> Answer:
    message = f"{type(error).__name__}: {error}"
    no_room = isinstance(error, MemoryError) or any(sign in message.lower() for sign in _NO_ROOM)
    status = "mismatch" if isinstance(error, Mismatch) else "out of memory" if no_room else "failed"
    where = "".join(traceback.format_tb(error.__traceback__))
    return {"status": status, "message": message[:1500], "traceback": where[-2000:]}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    worker = Worker(choose(toy="--toy" in sys.argv))
    for line in sys.stdin:
        print(json.dumps(worker.answer(Task(*json.loads(line)))), file=answers, flush=True)


if __name__ == "__main__":
    main()

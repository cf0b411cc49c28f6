"""Worker processes that take tasks in order, and are stopped when their time is up."""

import json
import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

Answer = dict[str, Any]  # it may have a "failure"; with "spoilt", its worker is of no more use
LATE = "it was not done by the deadline"
_LONGEST_WAIT = 3600  # `select` takes no infinity


class Task(NamedTuple):
    action: str
    row: int = 0  # its place in the plan
    runner: str = ""
    heavy: bool = False  # it may take several gigabytes of the GPU


def stop(process: subprocess.Popen) -> None:
    """Ends a process that leads its own session, with the compilers that it has started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Worker:
    def __init__(self, process: subprocess.Popen, log: Path) -> None:
        self.process, self.log = process, log
        self.task: Task | None = None
        self.began = 0.0

    def fileno(self) -> int:
        return self.process.stdout.fileno()

    def give(self, task: Task) -> None:
        self.task, self.began = task, time.monotonic()
        with suppress(BrokenPipeError):  # its death shows when the answer is read
            os.write(self.process.stdin.fileno(), json.dumps(task).encode() + b"\n")

    def answer(self) -> Answer:
        if (line := self.process.stdout.readline()).endswith(b"\n"):
            return json.loads(line)
        last_words = self.log.read_text(errors="replace")[-250:].strip()
        return {"failure": f"its process crashed\n{last_words}", "spoilt": True}

    def close(self) -> None:
        stop(self.process)
        self.process.stdin.close()
        self.process.stdout.close()


class Pool:
    """A worker reads a task, and writes its answer, as a line of JSON. They share one log."""

    def __init__(
        self, command: list[str], folder: Path, environment: dict[str, str], log: Path
    ) -> None:
        self.environment = environment  # of the workers that start from now on
        self._command, self._folder, self._log = command, folder, log
        self._workers: list[Worker] = []
        log.write_text("")

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *error: object) -> None:
        self.resize(0)

    def resize(self, size: int) -> None:
        while len(self._workers) > size:
            self._workers.pop().close()
        while len(self._workers) < size:
            self._start()

    def run(
        self,
        tasks: list[Task],
        deadline: float,
        workers: int = 1,
        limit: float = math.inf,
        most_heavy: int = 1,
    ) -> Iterator[tuple[Task, Answer]]:
        """Answers every task by `deadline`, and gives none more than `limit` seconds."""
        waiting = list(tasks)
        while (waiting or self._busy()) and time.monotonic() < deadline:
            while len(busy := self._busy()) < workers:
                room = sum(worker.task.heavy for worker in busy) < most_heavy
                if (task := next((t for t in waiting if room or not t.heavy), None)) is None:
                    break
                waiting.remove(task)
                idle = (worker for worker in self._workers if worker.task is None)
                (next(idle, None) or self._start()).give(task)
            until = min(deadline, *(worker.began + limit for worker in busy))
            ready, _, _ = select.select(
                busy, [], [], min(max(0, until - time.monotonic()), _LONGEST_WAIT)
            )
            for worker in busy:
                if worker in ready:
                    yield self._finish(worker, worker.answer())
                elif time.monotonic() >= worker.began + limit:
                    yield self._finish(
                        worker, {"failure": f"it took over {limit} s", "spoilt": True}
                    )
        for worker in self._busy():
            yield self._finish(worker, {"failure": LATE, "spoilt": True})
        for task in waiting:
            yield task, {"failure": LATE}

    def _busy(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.task is not None]

    def _start(self) -> Worker:
        with self._log.open("a") as errors:
            process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        self._workers.append(Worker(process, self._log))
        return self._workers[-1]

    def _finish(self, worker: Worker, answer: Answer) -> tuple[Task, Answer]:
        task, worker.task = worker.task, None
        if answer.pop("spoilt", False):
            self._workers.remove(worker)
            worker.close()
        return task, answer

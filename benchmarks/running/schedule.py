"""The order of a run's tasks. The results file is rewritten after each, so it is always whole."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.report.results import ENGINE, IN_A_GRAPH, Machine, Record, Results
from benchmarks.running.pool import LATE, Pool, Task
from benchmarks.running.tally import Tally

_SHARED_STAGE = 0.45  # of the time that the build has left
_GPU_LIMIT = 60  # seconds for one timing
_GIGABYTES_FOR_A_HEAVY_TASK = 14
#: While workers share a GPU, this picks an allocator that is slow, but gives memory back at once.
FRUGAL_JAX = "XLA_PYTHON_CLIENT_ALLOCATOR"


@dataclass
class Run:
    pool: Pool
    out: Path
    deadline: float
    provenance: dict[str, str]
    resume: bool = False
    tests: bool = True
    workers: int = 1
    results: Results | None = None
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    _rows: dict[int, Tally] = field(default_factory=dict)
    _records: dict[tuple, Record] = field(default_factory=dict)

    def execute(self) -> None:
        self.pool.resize(self.workers)
        [(_, plan)] = self.pool.run([Task("plan")], self.deadline)
        if "failure" in plan:
            raise ValueError(plan["failure"])
        machine, self.notes = Machine(**plan["machine"]), plan["notes"]
        if self.resume and self.out.exists():
            earlier = Results.load(self.out)
            earlier.machine.require_same(machine, "versions")
            self._records, machine.tests = {r.key: r for r in earlier.rows}, earlier.machine.tests
        done = {key for key, record in self._records.items() if not record.absent}
        rows = (Tally(**row) for row in plan["rows"])
        self._rows = {number: row for number, row in enumerate(rows) if row.key not in done}
        self.results = Results(machine, [])
        self._save()
        if machine.device == "cpu":
            self._time(self._interleaved())
        else:
            self._on_a_gpu(max(1, int(plan["gpu_gigabytes"] // _GIGABYTES_FOR_A_HEAVY_TASK)))
        if late := sum(not row.record() and not row.failures for row in self._rows.values()):
            self.notes.append(f"{late} of the rows, for lack of time. --resume goes on with them.")

    def _interleaved(self) -> Iterable[Task]:
        """So that the machine's noise affects a row's runners alike."""
        for number, row in self._rows.items():
            print(row.label, flush=True)
            yield from (Task("time", number, runner) for runner in row.runners * row.rounds)

    def _on_a_gpu(self, most_heavy: int) -> None:
        """There is time for some of the peers. Every row gets tsengine and the plainest peer before
        any gets another, and those that are not compiled yet come last."""
        uncompiled = self._test_and_compile(most_heavy)
        plain, ready, last = [], [], []
        for number, row in self._rows.items():
            for place, runner in enumerate(row.runners):
                is_late = (number, runner.removesuffix(IN_A_GRAPH)) in uncompiled
                (plain if place < 2 else last if is_late else ready).append(
                    Task("time", number, runner)
                )
        print(f"Timing {len(self._rows)} rows", flush=True)
        for tasks in (plain + ready, last):
            self.pool.resize(0)  # JAX keeps the memory that it has taken
            self._time(tasks, _GPU_LIMIT)

    def _test_and_compile(self, most_heavy: int) -> set[tuple[int, str]]:
        """Side by side, as nothing is timed yet. Returns what there was no time to compile."""
        machine, usual = self.results.machine, self.pool.environment
        tasks = [Task("test", heavy=True)] * (self.tests and machine.tests != "passed")
        if self.workers > 1:  # with one, compiling ahead would gain nothing
            tasks += self._compilations()
        print(f"Testing and compiling: {len(tasks)} tasks on {self.workers} workers", flush=True)
        until = time.monotonic() + _SHARED_STAGE * (self.deadline - time.monotonic())
        uncompiled = set()
        for task, answer in self.pool.run(tasks, until, self.workers, most_heavy=most_heavy):
            if task.action == "test":
                machine.tests = answer.get("failure", "passed").splitlines()[0]
                if "failure" in answer:
                    self.faults.append(f"the GPU tests: {answer['failure']}")
                self._save()
            elif "failure" in answer:
                uncompiled.add((task.row, task.runner))
            else:
                self._rows[task.row].first_calls[task.runner] = answer["first_call_s"]
        self.pool.environment = {k: v for k, v in usual.items() if k != FRUGAL_JAX}
        return uncompiled

    def _compilations(self) -> list[Task]:
        """tsengine's come first. They serve every size, so a row's small twin does for both."""
        tasks = [
            Task("compile", number, runner, heavy=row.scale > 1)
            for number, row in self._rows.items()
            for runner in dict.fromkeys(name.removesuffix(IN_A_GRAPH) for name in row.runners)
            if runner.startswith(("torch.compile", "JAX")) or (runner, row.scale) == (ENGINE, 1)
        ]
        return sorted(tasks, key=lambda task: task.runner != ENGINE)

    def _time(self, tasks: Iterable[Task], limit: float = math.inf) -> None:
        for task in tasks:
            if not (row := self._rows[task.row]).wants(task.runner):
                continue
            [(_, answer)] = self.pool.run([task], self.deadline, limit=limit)
            if (failure := answer.get("failure")) == LATE:
                return
            if failure:  # on a GPU, a peer may well run out of memory
                is_fault = task.runner.startswith(ENGINE) or self.results.machine.device == "cpu"
                message = f"{row.label}: {task.runner}: {failure[:300]}"
                (self.faults if is_fault else self.notes).append(message)
            row.add(task.runner, answer)
            self._records[row.key] = row.record(**self.provenance)
            self._save()

    def _save(self) -> None:
        self.results.rows = list(filter(None, self._records.values()))
        self.results.save(self.out)

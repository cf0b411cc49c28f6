"""Spends the time: first all that can share the GPU, side by side, and then the timings alone."""

import re
import time
from collections.abc import Iterator

from benchmarks.gpu_report.pool import LATE, Answer, Pool, Task
from benchmarks.gpu_report.results import ENGINE, Results

_SHARED_STAGE = 0.45  # of the time that the build has left
_SHARED_LIMIT, _ALONE_LIMIT = 150, 60  # seconds for one task
_GIGABYTES_FOR_A_HEAVY_TASK = 14
_CROWDED_OUT = ("out of memory", LATE)


class NoPlan(Exception):
    pass


def run(pool: Pool, results: Results, only: str, workers: int, deadline: float) -> None:
    shared_until = time.monotonic() + _SHARED_STAGE * (deadline - time.monotonic())
    usual = pool.environment
    # This allocator is slow, but gives memory back at once.
    pool.environment = usual | {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}
    pool.resize(workers)
    [(_, plan)] = pool.run([Task("plan")], 1, deadline, _SHARED_LIMIT)
    if plan["status"] != "ok":
        raise NoPlan(f"the first worker {plan['status']}: {plan.get('message', '')}")
    checks, first_calls, rows = (
        [item for item in plan[kind] if re.search(only, item["name"])]
        for kind in ("checks", "first_calls", "rows")
    )
    if not (checks or first_calls or rows):
        raise NoPlan(f"--only {only!r} matches nothing")
    results.expect(plan["machine"], checks, first_calls, rows)

    tasks = [Task("check", check["name"], heavy=check["heavy"]) for check in checks]
    tasks += [Task("first call", call["name"]) for call in first_calls]
    if workers > 1:  # with one, compiling ahead would gain nothing
        tasks += _compilations(rows)
    most_heavy = max(1, int(plan["machine"]["memory_gb"] // _GIGABYTES_FOR_A_HEAVY_TASK))
    print(f"Checking and compiling: {len(tasks)} tasks on {workers} workers", flush=True)
    again, compiled = [], {}
    for task, answer in pool.run(tasks, workers, shared_until, _SHARED_LIMIT, most_heavy):
        if task.action == "compile":
            compiled[task.name, task.runner] = answer
        elif answer["status"] in _CROWDED_OUT:
            again.append(task)
        else:
            results.record(task, answer)
    results.reached("checked and compiled")

    if workers > 1 or any(_is_jax(runner) for row in rows for runner in row["runners"]):
        pool.resize(0)
    pool.environment = usual
    _record(
        results, pool.run([t for t in again if t.action == "check"], 1, deadline, _SHARED_LIMIT)
    )
    if results.failed_checks():
        results.stopped = "nothing is timed unless every check passes"
        return
    ready, last = _timings(rows, compiled, results)
    tasks = [Task("ceilings"), *ready, *[task for task in again if task.action != "check"], *last]
    print(f"Timing: {len(tasks)} tasks, one at a time", flush=True)
    # JAX keeps the memory that it has taken, so the rows after its last get a new process.
    cut = max((place + 1 for place, task in enumerate(ready, 1) if _is_jax(task.runner)), default=0)
    _record(results, pool.run(tasks[:cut], 1, deadline, _ALONE_LIMIT))
    if cut:
        pool.resize(0)
    _record(results, pool.run(tasks[cut:], 1, deadline, _ALONE_LIMIT))
    results.reached("timed")


def _record(results: Results, answers: Iterator[tuple[Task, Answer]]) -> None:
    for task, answer in answers:
        results.record(task, answer)


def _compilations(rows: list[dict]) -> list[Task]:
    """The engine's come first. They serve every size, so only a row's light twin needs them."""
    tasks = [
        Task("compile", row["name"], runner, row["heavy"])
        for row in rows
        for runner in dict.fromkeys(row["compiled_by"].values())
        if not (runner == ENGINE and row["heavy"])
    ]
    return sorted(tasks, key=lambda task: task.runner != ENGINE)


def _timings(
    rows: list[dict], compiled: dict[tuple, Answer], results: Results
) -> tuple[list[Task], list[Task]]:
    """Those to run first, and those for what time is left: a row's minor runners, then peers
    that are not compiled yet. One that cannot be compiled is not tried.

    Every row gets the engine and its plainest peer before any gets another.
    """
    plain, ready, minor, uncompiled = [], [], [], []
    for row in rows:
        for place, runner in enumerate(row["runners"]):
            task = Task("time", row["name"], runner)
            answer = compiled.get((row["name"], row["compiled_by"].get(runner)), {"status": "ok"})
            if runner == ENGINE or answer["status"] in ("ok", "out of memory"):
                (plain if place < 2 else minor if runner in row["minor"] else ready).append(task)
            elif answer["status"] == LATE:
                uncompiled.append(task)
            else:
                results.record(task, answer)
    return plain + ready, minor + uncompiled


def _is_jax(runner: str) -> bool:
    return runner.startswith("JAX")

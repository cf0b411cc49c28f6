"""The results file. It is rewritten after every answer, so it is whole whenever the run ends."""

import json
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks.gpu_report.pool import LATE, Answer, Task

ENGINE = "tsengine"
IN_A_GRAPH, WITH_TF32 = " in a graph", " with TF32"
GPU_KIND = "gpu"
TOY_KIND = "toy: Triton's interpreter on the CPU, whose times say nothing about a GPU"
NOT_RUN = "not run"
_UNTRIED = (NOT_RUN, LATE)


def is_peer(runner: str) -> bool:
    """TF32 does other work, with a thousand times the error."""
    return not runner.startswith(ENGINE) and WITH_TF32 not in runner


class Results:
    def __init__(self, path: Path, toy: bool, seconds: float, only: str) -> None:
        self.path = path.with_name(f"toy-{path.name}") if toy else path
        self.stopped: str | None = None  # why the run ended early
        self._began = time.monotonic()
        self._file: dict[str, Any] = {
            "kind": TOY_KIND if toy else GPU_KIND,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "budget_s": seconds,
            "only": only or None,
            "reached_s": {},
            "machine": {},
            "ceilings": {"status": NOT_RUN},
            "checks": {},
            "first_calls": {},
            "rows": {},
        }

    def expect(self, machine: dict, checks: list, first_calls: list, rows: list) -> None:
        """Lists all the work, so that what is never reached shows as such."""
        self._file["machine"] = machine
        for kind, items in (("checks", checks), ("first_calls", first_calls)):
            self._file[kind] = {item["name"]: {"status": NOT_RUN} for item in items}
        for row in rows:
            runners = {runner: {"status": NOT_RUN} for runner in row["runners"]}
            self._file["rows"][row["name"]] = {"runners": runners}
        self.write()

    def record(self, task: Task, answer: Answer) -> None:
        if task.action == "ceilings":
            self._file["ceilings"] = answer
        elif task.action == "time":
            self._file["rows"][task.name]["runners"][task.runner] = answer
        else:
            self._file["checks" if task.action == "check" else "first_calls"][task.name] = answer
        self.write()

    def reached(self, stage: str) -> None:
        self._file["reached_s"][stage] = round(time.monotonic() - self._began, 1)
        self.write()

    def failed_checks(self) -> list[str]:
        checks = self._file["checks"].items()
        return [f"{name}: {_outcome(check)}" for name, check in checks if check["status"] != "ok"]

    def faults(self) -> list[str]:
        """The engine's. A check must pass, while a timing may go untried or find no room."""
        calls = dict(self._file["first_calls"])
        calls |= {name: row["runners"][ENGINE] for name, row in self._file["rows"].items()}
        failed = [
            f"{name}: {_outcome(call)}"
            for name, call in calls.items()
            if call["status"] not in ("ok", "out of memory", *_UNTRIED)
        ]
        return [*self.failed_checks(), *failed, *filter(None, [self.stopped])]

    def document(self) -> dict[str, Any]:
        rows = self._file["rows"].items()
        untimed = any(row["runners"][ENGINE]["status"] in _UNTRIED for _, row in rows)
        finished = "timed" in self._file["reached_s"] and not untimed
        summary = {"finished": finished, "faults": self.faults()}
        summary["rows"] = {name: row | self._verdict(row) for name, row in rows}
        return self._file | summary

    def write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(f"{self.path.name}.partial")
        partial.write_text(json.dumps(self.document(), indent=1) + "\n")
        partial.replace(self.path)

    def _verdict(self, row: dict) -> dict[str, Any]:
        """A peer that is timed but inexact counts too, so that no rival is argued away."""
        ours, ceilings = row["runners"][ENGINE], self._file["ceilings"]
        peers = {name: peer for name, peer in row["runners"].items() if is_peer(name)}
        times = {name: peer["median_ms"] for name, peer in peers.items() if "median_ms" in peer}
        if ours["status"] != "ok" or not times:
            return {}
        fastest = min(times, key=times.get)
        verdict = {"fastest_peer": fastest, "ratio": times[fastest] / ours["median_ms"]}
        verdict["peers_missing"] = [name for name in peers if name not in times]
        if ceilings["status"] == "ok" and (work := ours.get("work")):
            arithmetic = work["multiply_adds"] / ceilings["multiply_adds_per_s"][work["dtype"]]
            floor = max(arithmetic, work["bytes"] / ceilings["copied_bytes_per_s"])
            verdict["roofline_share"] = 1e3 * floor / ours["median_ms"]
        return verdict


def _outcome(answer: Answer) -> str:
    message = answer.get("message", "").strip()
    return f"{answer['status']} ({message[:300]})" if message else answer["status"]

"""Which rows a run takes."""

import re
import runpy
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import tsengine as te
from benchmarks.cases.base import Row
from benchmarks.cases.rollout import RolloutRow
from benchmarks.report.headline import HEADLINE
from benchmarks.workloads.rollouts import Workload

_MODULES = (
    *("rollout", "sweeps", "training", "graphs", "kernels", "windowing", "drop_in"),
    *("start_up", "memory", "accuracy", "examples", "frames", "jobs"),
)
# On a GPU, by importance, as its time may run out: large sizes before small, and kernels last.
_ON_GPU = [
    *((("rollout", "training", "graphs"), scale) for scale in (100, 1)),
    *((("kernels",), scale) for scale in (100, 1)),
]
# A row of each kind of kernel. torch.compile is left out, as it needs most of a minute for some.
_QUICK = (
    r"^rollout: (Markov MLP, (933|1) |Sunspot CNN,|RNN 8,)|^training: Markov"
    r"|^conv.*1 to 32, length 6,|^recurrence.*GRU, batch 256, 96 steps, 32"
    r"|^windowing: Every window, size 7|^drop-in: Sales"
)


@dataclass(frozen=True)
class Selection:
    quick: bool = False
    headline: bool = False
    only: str = ""  # texts between bars, one of which must be in "section: name"
    models: Path | str | None = None  # a user's file, whose rows replace ours
    data: Path | str | None = None  # a folder with public data anywhere under it
    peers: bool = True
    device: str = "cpu"

    def rows(self) -> tuple[list[Row], list[str]]:
        """The rows to run, and a note on each that lacks its data."""
        rows, notes = [], []
        for row in filter(self._wants, self._candidates()):
            found = [self._find(file.name) for file in row.files]
            if None in found:
                notes.append(f"{row.label} needs {' and '.join(map(str, row.files))} under --data")
                continue
            omitted = tuple(filter(self._omits, row.peers))
            peers = tuple(peer for peer in row.peers if peer not in omitted)
            rows.append(replace(row, files=tuple(found), peers=peers, omitted=omitted))
        if not rows:
            kind = "quick row" if self.quick else "headline row" if self.headline else "row"
            raise ValueError("; ".join(notes) or f"no {kind} contains {self.only!r}")
        return rows, notes

    def _candidates(self) -> list[Row]:
        def rows_of(modules: tuple[str, ...]) -> list[Row]:
            return _user_rows(self.models) if self.models else every_row(modules)

        if self.device == "cpu":
            return rows_of(_MODULES)
        rows = [
            replace(moved, scale=scale, rounds=1)
            for modules, scale in (_ON_GPU[:2] if self.models else _ON_GPU)
            for row in rows_of(modules)
            if (moved := row.on_gpu(scale))
        ]
        return rows if self.device == "cuda" else [row.as_toy() for row in rows if row.scale == 1]

    def _wants(self, row: Row) -> bool:
        if not self.models and self.quick and not re.search(_QUICK, row.label):
            return False
        if not self.models and self.headline and (row.section, row.name) not in HEADLINE:
            return False
        parts = [part for part in self.only.lower().split("|") if part] or [""]
        return any(part in row.label.lower() for part in parts)

    def _omits(self, peer: str) -> bool:
        if self.device != "cpu" and peer.startswith("JAX") and not find_spec("jax"):
            return True
        return not self.peers or (self.quick and peer.startswith("torch.compile"))

    def _find(self, name: str) -> Path | None:
        return min(Path(self.data).resolve().rglob(name), default=None) if self.data else None


def every_row(modules: tuple[str, ...] = _MODULES) -> list[Row]:
    return [row for name in modules for row in import_module(f"benchmarks.cases.{name}").rows()]


def _user_rows(file: Path | str) -> list[Row]:
    loads = runpy.run_path(str(file)).get("WORKLOADS")
    if not isinstance(loads, list | tuple) or not all(isinstance(x, Workload) for x in loads):
        raise ValueError(f"{file} must set WORKLOADS to a list of Workload, got {loads!r}")
    if not loads or len({load.label for load in loads}) < len(loads):
        raise ValueError(f"{file} must have at least one workload, and no two with the same name")
    for load in loads:
        if load.per_series or load.carried_history:
            raise ValueError(f"{load.name}: the peers run only our own RNN per series or carried")
        try:
            _ = load.architecture
        except te.UnsupportedModel as error:
            raise ValueError(f"{load.name}: {error}") from error
    return [RolloutRow(section="your models", name=load.label, workload=load) for load in loads]

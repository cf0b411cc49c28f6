"""A results file: one machine, and a record for each row that it has measured."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from tsengine.atomic import replacing

ENGINE, NAIVE = "tsengine", "seasonal naive"
IN_A_GRAPH, WITH_TF32 = " in a graph", " with TF32"  # what a runner's name may end in, on a GPU
ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ROOT / "benchmarks" / "results"
#: The machine whose times the README and the docs show. The others add their speed-ups.
MAIN_MACHINE = "AVX-512"
_FORMAT = 2

Key = tuple[str, str, int]


def is_peer(runner: str) -> bool:
    """TF32 does other work, with a thousand times the error."""
    return not runner.startswith(ENGINE) and WITH_TF32 not in runner


@dataclass
class Timing:
    median_ms: float
    p10_ms: float | None = None
    p90_ms: float | None = None
    samples: int = 0  # 0 if only the median is known
    compile_s: float | None = None  # set-up and the first call, minus a later call
    figures: dict[str, float] = field(default_factory=dict)


@dataclass
class Record:
    section: str
    name: str
    timings: dict[str, Timing]
    scale: int = 1  # it has this many times the sequences or models that its name says
    floor_ms: float | None = None  # the roofline: the least time that the machine allows
    limit: str | None = None  # what bounds it: "FMA" or "memory"
    absent: list[str] = field(default_factory=list)  # runners that have no time
    version: str = ""  # tsengine's
    measured: str = ""  # the date and the commit
    note: str = ""  # what a reader of its figures must know

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        timings = {name: Timing(**each) for name, each in saved["timings"].items()}
        return cls(**saved | {"timings": timings})

    @property
    def key(self) -> Key:
        return self.section, self.name, self.scale

    @property
    def title(self) -> str:
        return self.name if self.scale == 1 else f"{self.name}, at {self.scale} times the size"

    @property
    def ours(self) -> Timing:
        return self.timings[ENGINE]

    @property
    def fastest_peer(self) -> str | None:
        peers = {name: timing.median_ms for name, timing in self.timings.items() if is_peer(name)}
        return min(peers, key=peers.__getitem__, default=None)

    def ratio(self, peer: str | None = None) -> float | None:
        """How many times faster than `peer` the engine is, or than the fastest."""
        theirs = self.timings.get(peer or self.fastest_peer or "")
        return theirs and theirs.median_ms / self.ours.median_ms

    @property
    def share_of_roofline(self) -> float | None:
        return self.floor_ms and self.floor_ms / self.ours.median_ms


@dataclass
class Machine:
    name: str  # of its file, and of its column in the docs
    device: str  # "cpu", "cuda", or "interpreter" for Triton's
    hardware: str
    versions: dict[str, str]
    gflops: float | None = None  # its peak in float32
    gigabytes_per_s: float | None = None  # from memory
    tests: str | None = None  # how those that need a GPU ended

    def require_same(self, other: Self, *also: str) -> None:
        """The peaks are measurements, and vary from run to run."""
        for key in ("hardware", *also):
            if (ours := getattr(self, key)) != (theirs := getattr(other, key)):
                raise ValueError(
                    f"results with the {key} {ours!r} and {theirs!r} cannot be combined or compared"
                )


@dataclass
class Results:
    machine: Machine
    rows: list[Record]

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] != _FORMAT:
                raise ValueError(f"its format is {saved['format']!r}, and this reads {_FORMAT}")
            return cls(Machine(**saved["machine"]), [*map(Record.from_dict, saved["rows"])])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a results file: {error!r}") from error

    def save(self, path: Path) -> None:
        """A line for each row, so that a diff shows which were measured again."""
        rows = ",\n".join(map(_line, self.rows))
        text = f'{{"format": {_FORMAT}, "machine": {_line(self.machine)}, "rows": [\n{rows}\n]}}\n'
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_text(text, "utf-8")

    @property
    def file_name(self) -> str:
        return re.sub(r"[^a-z0-9]+", "-", self.machine.name.lower()) + ".json"

    def section(self, name: str) -> list[Record]:
        return [row for row in self.rows if row.section == name]

    def updated(self, newer: Self) -> Self:
        """With the rows of `newer` in place of its own. Any that stay had the same libraries."""
        rows = {row.key: row for row in [*self.rows, *newer.rows]}
        self.machine.require_same(newer.machine, *["versions"] * (len(rows) > len(newer.rows)))
        return type(self)(newer.machine, list(rows.values()))


def published() -> list[Results]:
    """The main machine's, then the other CPUs', then the GPUs'."""
    return in_order([Results.load(path) for path in PUBLISHED.glob("*.json")])


def in_order(machines: list[Results]) -> list[Results]:
    def place(results: Results) -> tuple:
        return results.machine.name != MAIN_MACHINE, results.machine.device, results.machine.name

    return sorted(machines, key=place)


def _line(value: Machine | Record) -> str:
    text = json.dumps(asdict(value))
    rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.5g}"))
    return json.dumps(rounded, ensure_ascii=False)

"""The results file: a record for each row, and the machine that measured each section."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from tsengine.atomic import replacing

ENGINE, NAIVE = "tsengine", "seasonal naive"
PUBLISHED = Path(__file__).parents[1] / "results.json"
_FORMAT = 1

Machine = dict[str, Any]


@dataclass
class Timing:
    median_ms: float
    p10_ms: float
    p90_ms: float
    samples: int
    compile_s: float  # set-up and the first call, minus a later call
    figures: dict[str, float]


@dataclass
class Record:
    section: str
    name: str
    timings: dict[str, Timing]
    floor_ms: float | None = None  # the roofline: the least time that the machine allows
    limit: str | None = None  # what bounds it: "FMA" or "memory"
    absent: list[str] = field(default_factory=list)  # peers that were omitted, or failed
    measured: str = ""  # the date and the commit

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        timings = {name: Timing(**each) for name, each in saved["timings"].items()}
        return cls(**{key.name: saved[key.name] for key in fields(cls)} | {"timings": timings})

    @property
    def key(self) -> tuple[str, str]:
        return self.section, self.name

    @property
    def ours(self) -> Timing:
        return self.timings[ENGINE]

    @property
    def fastest_peer(self) -> str | None:
        peers = {name: timing.median_ms for name, timing in self.timings.items() if name != ENGINE}
        return min(peers, key=peers.__getitem__, default=None)

    def ratio(self, peer: str | None = None) -> float | None:
        """How many times faster than `peer` the engine is, or than the fastest."""
        theirs = self.timings.get(peer or self.fastest_peer or "")
        return theirs and theirs.median_ms / self.ours.median_ms

    @property
    def share_of_roofline(self) -> float | None:
        return self.floor_ms and self.floor_ms / self.ours.median_ms


@dataclass
class Results:
    machine: Machine
    rows: list[Record]
    #: The sections that another machine measured, each with that machine.
    elsewhere: dict[str, Machine] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] != _FORMAT:
                raise ValueError(f"its format is {saved['format']!r}, and this reads {_FORMAT}")
            rows = [Record.from_dict(row) for row in saved["rows"]]
            return cls(saved["machine"], rows, saved.get("elsewhere", {}))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a results file: {error!r}") from error

    def save(self, path: Path) -> None:
        """A line for each row, so that a diff shows which were measured again."""
        rows = ",\n".join(_line(asdict(row)) for row in self.rows)
        machines = f'"machine": {_line(self.machine)}, "elsewhere": {_line(self.elsewhere)}'
        text = f'{{"format": {_FORMAT}, {machines}, "rows": [\n{rows}\n]}}\n'
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_text(text, "utf-8")

    def section(self, name: str) -> list[Record]:
        return [row for row in self.rows if row.section == name]

    def machine_of(self, section: str) -> Machine:
        return self.elsewhere.get(section, self.machine)

    def updated(self, newer: Self) -> Self:
        """With the rows of `newer` in place of its own. One section never mixes two machines."""
        rows = {row.key: row for row in [*self.rows, *newer.rows]}
        if len(rows) == len(newer.rows):
            return newer
        machines = {row.section: self.machine_of(row.section) for row in self.rows}
        for section in dict.fromkeys(row.section for row in newer.rows):
            machine = newer.machine_of(section)
            if {row.key for row in self.section(section)} <= {row.key for row in newer.rows}:
                machines[section] = machine
            else:
                require_same_machine(machines[section], machine, "versions")
        elsewhere = {name: machine for name, machine in machines.items() if machine != self.machine}
        return type(self)(self.machine, list(rows.values()), elsewhere)


def require_same_machine(first: Machine, second: Machine, *also: str) -> None:
    for key in ("processor", "instruction set", "threads", *also):
        if first[key] != second[key]:
            raise ValueError(
                f"results with {key} {first[key]} and {second[key]} cannot be combined or compared"
            )


def _line(value: Any) -> str:
    rounded = json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.5g}"))
    return json.dumps(rounded, ensure_ascii=False)

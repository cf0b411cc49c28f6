"""What a row's rounds have measured so far, and which of its runners get another."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median, quantiles

from benchmarks.report.results import ENGINE, Key, Record, Timing, is_peer
from benchmarks.running.pool import Answer

_FAR_BEHIND = 3  # times another peer's median, even in its better samples
_ENOUGH_SECONDS = 5  # of a peer's samples, over which noise has averaged out


@dataclass
class Tally:
    section: str
    name: str
    scale: int
    rounds: int
    runners: list[str]
    omitted: list[str]
    failures: dict[str, str] = field(default_factory=dict)
    first_calls: dict[str, float] = field(default_factory=dict)  # seconds, with empty caches
    _answers: dict[str, list[Answer]] = field(default_factory=lambda: defaultdict(list))

    @property
    def key(self) -> Key:
        return self.section, self.name, self.scale

    @property
    def label(self) -> str:
        return f"{self.section}: {self.name}" + f", {self.scale} x" * (self.scale > 1)

    def wants(self, runner: str) -> bool:
        if runner in self.failures or ENGINE in self.failures:
            return False
        if runner == ENGINE or runner not in self._answers:
            return True
        best = min(self._timing(peer).median_ms for peer in self._answers if is_peer(peer))
        is_close = self._timing(runner).p10_ms < _FAR_BEHIND * best
        return is_close and sum(self._seconds(runner)) < _ENOUGH_SECONDS

    def add(self, runner: str, answer: Answer) -> None:
        if "failure" in answer:
            self.failures[runner] = answer["failure"]
            self._answers.pop(runner, None)
        else:
            self._answers[runner].append(answer)
            self.first_calls.setdefault(runner, answer.get("first_call_s"))

    def record(self, **provenance: str) -> Record | None:
        """None if tsengine has no time."""
        if ENGINE not in self._answers:
            return None
        timings = {name: self._timing(name) for name in self.runners if name in self._answers}
        absent = [*self.omitted, *(name for name in self.runners if name not in timings)]
        ours = self._answers[ENGINE][0]
        floor = (1e3 * ours["floor_s"], ours["limit"]) if "limit" in ours else (None, None)
        return Record(self.section, self.name, timings, self.scale, *floor, absent, **provenance)

    def _seconds(self, runner: str) -> list[float]:
        return [each for answer in self._answers[runner] for each in answer["seconds"]]

    def _timing(self, runner: str) -> Timing:
        seconds, answers = self._seconds(runner), self._answers[runner]
        first, middle = answers[0], median(seconds)
        deciles = quantiles(seconds, n=10, method="inclusive") if len(seconds) > 1 else seconds
        ms = [1e3 * each / first["models"] for each in (middle, deciles[0], deciles[-1])]
        figures = {key: median(one["figures"][key] for one in answers) for key in first["figures"]}
        figures |= {"inexact": 1} if first["inexact"] else {}
        compiling = max(0, self.first_calls[runner] - middle * first["warmed_up"])
        return Timing(*ms, len(seconds), compiling, figures)

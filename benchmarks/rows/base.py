"""A row of the results: one piece of work, and the runners that do it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.report.results import ENGINE
from benchmarks.workloads.work import Work


@dataclass(eq=False, kw_only=True)
class Row(ABC):
    """Its data are made on first use, by a copy that is dropped once the row is done."""

    section: str
    name: str
    peers: tuple[str, ...] = ()
    omitted: tuple[str, ...] = ()  # peers that this run does without
    target: float | None = None  # what it must reach: a ratio, unless its table says otherwise
    aim: float | None = None  # what it should reach next
    against: str | None = None  # the peer that the target is set against, if not the fastest
    models: int = 1  # times are given for one
    turns: int = 3
    files: tuple[Path, ...] = ()  # public data that it reads, which is looked for by name

    #: A call may take seconds. So a turn is one call, and none is spent on warming up.
    long: ClassVar[bool] = False
    #: Otherwise every runner works under `no_grad`.
    autograd: ClassVar[bool] = False

    def set_up(self) -> None:  # noqa: B027
        """Makes the data, so that this is not taken for a runner's compile time."""

    @abstractmethod
    def prepare(self, runner: str) -> Callable[[], Any]:
        """A function that does the work, and returns its result."""

    def lacks(self, runner: str) -> str | None:
        """Why the runner cannot do this work, if it cannot."""
        return None

    def models_of(self, runner: str) -> int:
        return self.models

    def figures(self, runner: str, result: Any) -> dict[str, float]:
        """What is recorded beside the time."""
        return {}

    @property
    def work(self) -> Work | None:
        return None

    @property
    def label(self) -> str:
        return f"{self.section}: {self.name}"

    @property
    def runners(self) -> tuple[str, ...]:
        return (ENGINE, *self.peers)


class Race(Row):
    """A row whose runners must all give the reference's result."""

    @abstractmethod
    def error(self, runner: str, first_result: Any) -> float:
        """As a share of what is allowed. A long row gets no result, and makes a short run."""

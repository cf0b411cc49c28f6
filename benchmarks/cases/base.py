"""A row of the results: one piece of work, and the runners that do it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from benchmarks.report.results import ENGINE
from benchmarks.workloads.flops import Work


@dataclass(eq=False, kw_only=True)
class Row(ABC):
    """Its data are made on first use, by a copy that is dropped once the row is done."""

    section: str
    name: str
    peers: tuple[str, ...] = ()
    omitted: tuple[str, ...] = ()  # peers that this run leaves out
    models: int = 1  # times are reported per model
    rounds: int = 3
    scale: int = 1  # it has this many times the sequences or models that its name says
    files: tuple[Path, ...] = ()  # public data that it reads, found by name under --data

    #: A call may take seconds. So a round is one call, with no warm-up.
    slow: ClassVar[bool] = False
    #: Otherwise every runner works under `no_grad`.
    autograd: ClassVar[bool] = False

    def set_up(self) -> None:  # noqa: B027
        """Makes the data, so that it is not counted as a runner's compile time."""

    @abstractmethod
    def prepare(self, runner: str) -> Callable[[], Any]:
        """A function that does the work, and returns its result."""

    def captured(self, runner: str, graph: Callable[[Callable], Callable]) -> Callable[[], Any]:
        """The same in a CUDA graph, which `graph` records from a function."""
        return graph(self.prepare(runner))

    def on_gpu(self, scale: int) -> Self | None:
        """With its data on the GPU, and the peers that it has there. None if it is not run so."""
        return None

    def as_toy(self) -> Self:
        """A row from `on_gpu`, on the CPU and small enough for Triton's interpreter."""
        raise NotImplementedError

    def unsupported(self, runner: str) -> str | None:
        """Why the runner cannot run this row, or None if it can."""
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


class CheckedRow(Row):
    """A row whose runners must all give the reference's result."""

    @abstractmethod
    def error(self, runner: str, first_result: Any) -> float:
        """As a share of the tolerance. A slow row gets no result, and checks a shorter run."""

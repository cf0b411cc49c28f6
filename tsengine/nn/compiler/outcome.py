"""What has become of a graph's ops, for `explain` and for the warning that nothing is fused."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from tsengine.layers import Graph


@dataclass(frozen=True)
class Note:
    ops: str
    fused: bool
    reason: str
    graph: Graph | None = None  # of a region
    saved: float = math.inf  # seconds in each call, if it is fused; inf where nothing was timed

    def unfused(self, reason: str) -> "Note":
        return Note(self.ops, False, reason) if self.fused else self

    def __str__(self) -> str:
        return f"{self.ops}: {'fused' if self.fused else 'in torch'}, as {self.reason}"


@dataclass(frozen=True, eq=False)
class Outcome:
    notes: Sequence[Note]
    is_final: bool = True  # or else a later call at this size may be fused

    @classmethod
    def in_torch(cls, reason: str, is_final: bool = True) -> Self:
        return cls([Note("All ops", False, reason)], is_final)

    @cached_property
    def fused(self) -> bool:
        return any(note.fused for note in self.notes)


POSTPONED = Outcome.in_torch("they have no plan for this size yet", is_final=False)

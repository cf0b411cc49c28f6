"""Follows the segments of a compiled model, and tells the user once if none of them is fused."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter

import torch

from tsengine.backends import forced
from tsengine.backends.torch_private import may_be_recomputed
from tsengine.nn.compiler.outcome import Note, Outcome

_REASONS_SHOWN = 3
#: After this, a call starts no more tracing or planning, and leaves the rest to the next call.
_PATIENCE_SECONDS = 2.5
#: What Dynamo's guards and wrappers add to a call, and what each graph break adds to that.
_CALL_SECONDS, _BREAK_SECONDS = 12e-6, 60e-6


@dataclass
class Observation:
    """Of one call."""

    deadline: float
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def notes(self) -> list[Note]:
        return list(dict.fromkeys(note for outcome in self.outcomes for note in outcome.notes))

    @property
    def is_final(self) -> bool:
        return all(outcome.is_final for outcome in self.outcomes)

    @property
    def gains(self) -> bool:
        notes = (note for outcome in self.outcomes for note in outcome.notes)
        saved = sum(note.saved for note in notes if note.fused)
        overhead = _CALL_SECONDS + _BREAK_SECONDS * (len(self.outcomes) - 1)
        return saved > max(0, 0 if may_be_recomputed() else overhead)


_observation: ContextVar[Observation | None] = ContextVar("tsengine's call", default=None)


@contextmanager
def observing() -> Iterator[Observation]:
    """Notes the outcome of each segment that runs. It is then for the caller to warn."""
    repeatable = forced() or torch.are_deterministic_algorithms_enabled() or may_be_recomputed()
    deadline = math.inf if repeatable else perf_counter() + _PATIENCE_SECONDS
    token = _observation.set(observation := Observation(deadline))
    try:
        yield observation
    finally:
        _observation.reset(token)
        if outer := _observation.get():
            outer.outcomes += observation.outcomes


def is_late() -> bool:
    observation = _observation.get()
    return observation is not None and perf_counter() > observation.deadline


def warn_of_nothing_fused(notes: Iterable[Note]) -> None:
    shown = [str(note) for note in dict.fromkeys(notes) if not note.fused][:_REASONS_SHOWN]
    reasons = "; ".join(shown) or "No part of it gains on the engine"
    warnings.warn(f"tsengine fuses nothing in this call. {reasons}", UserWarning, stacklevel=1)


class Session:
    """What belongs to one `torch.compile`, which may be given many graphs."""

    def __init__(self) -> None:
        self.has_one_segment = True  # so that its first outcome tells all
        #: Why Dynamo was stopped in a function, for arguments of some shapes.
        self.given_up: dict[object, Outcome] = {}
        self._unfused: list[Outcome] | None = []  # None once anything has been fused, or said

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A compiled module is pickled with it."""
        return Session, ()

    def note(self, outcome: Outcome) -> None:
        """Of several segments, a later one may still be fused until the first runs again."""
        if observation := _observation.get():
            observation.outcomes.append(outcome)
            self._unfused = None
        if (seen := self._unfused) is None or not outcome.is_final:
            return
        if outcome.fused:
            self._unfused = None
        elif self.has_one_segment or (seen and seen[0] is outcome):
            self._unfused = None
            warn_of_nothing_fused(note for one in (*seen, outcome) for note in one.notes)
        elif outcome not in seen:
            seen.append(outcome)

"""Tells the user, once for each compiled model, if nothing of it runs on the engine."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tsengine.nn.compiler.plan import Plan

#: While it is a list, each plan that runs is added.
observed: ContextVar[list[Plan] | None] = ContextVar("tsengine's plans", default=None)
_REASONS_SHOWN = 3


@contextmanager
def observing() -> Iterator[list[Plan]]:
    token = observed.set(plans := list[Plan]())
    try:
        yield plans
    finally:
        observed.reset(token)
        if (outer := observed.get()) is not None:
            outer += plans


class NothingFusedWarning(UserWarning):
    """A compiled or accelerated model runs entirely in torch."""


class Session:
    """What belongs to one `torch.compile`, which may be given many graphs."""

    def __init__(self) -> None:
        self.is_open = True  # nothing has been fused, nor said
        self.has_one_graph = True  # and one segment, so that its first plan tells all
        #: Why Dynamo was stopped in a function, for arguments of some shapes.
        self.given_up: dict[object, str] = {}
        self._seen: dict[int, Plan] = {}

    def note(self, plan: Plan) -> None:
        """With several graphs, a later one may still be fused until the first runs again."""
        if plan.fused:
            self.is_open = False
        elif plan.is_final:
            again = id(plan) == next(iter(self._seen), None)
            self._seen[id(plan)] = plan
            if self.has_one_graph or again:
                notes = [str(note) for one in self._seen.values() for note in one.notes]
                self.say("; ".join(notes[:_REASONS_SHOWN]) or "it has no arithmetic on a batch")

    def skipped(self, plan: Plan) -> None:
        self.say(str(plan.notes[0]))

    def say(self, reason: str) -> None:
        if self.is_open:
            self.is_open = False
            self._seen.clear()
            message = f"tsengine fuses nothing in this call, which runs in torch: {reason}"
            warnings.warn(message, NothingFusedWarning, stacklevel=1)

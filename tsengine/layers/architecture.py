"""A network without its weights: the window, the channels' roles, and the layers."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, get_args

from tsengine.errors import InputError, check_choice, check_int
from tsengine.layers.base import KINDS, Layer
from tsengine.layers.builder import ROLES_HINT
from tsengine.layers.graph import Graph
from tsengine.layers.limits import MAX_LAYERS, MAX_WINDOW
from tsengine.layers.reshaping import Last

Role = Literal["target", "future", "past"]


class Architecture:
    """`spec` is its JSON form, which the torch ops take and model files store."""

    def __init__(
        self,
        window: int,
        layers: Sequence[Layer],
        channels: int | None = None,
        roles: Sequence[Role] | None = None,
        future_steps: int = 0,
    ) -> None:
        self.window = check_int("window", window, 1, MAX_WINDOW)
        self.future_steps = check_int("future_steps", future_steps, 0, MAX_WINDOW)
        self.layers = tuple(layers)
        check_int("the number of layers", len(self.layers), 1, MAX_LAYERS)
        for layer in self.layers:
            if KINDS.get(type(layer).__name__) is not type(layer):
                raise TypeError(f"layers must come from tsengine.layers, got {layer!r}")
        if channels is None:
            channels = 1 if roles is None else len(roles)
        self.channels = check_int("channels", channels, 1)
        self.roles = self._resolve_roles(roles)
        self.known = self.channels_in("future")
        if self.future_steps and not self.known:
            raise InputError(f"future_steps needs a channel with the role 'future': {ROLES_HINT}")
        self.graph = self._graph(self.window, self.layers)
        self.outputs = self.graph.output.width

        inputs: dict[str, Any]
        inputs = {"window": self.window, "channels": self.channels, "roles": self.roles}
        inputs |= {"future_steps": self.future_steps} if self.future_steps else {}
        specs = [{"kind": layer.kind} | layer.arguments for layer in self.layers]
        self.spec = json.dumps(inputs | {"layers": specs})

    def channels_in(self, role: Role) -> tuple[int, ...]:
        return tuple(channel for channel, name in enumerate(self.roles or ()) if name == role)

    def _resolve_roles(self, roles: Sequence[Role] | None) -> tuple[Role, ...] | None:
        if roles is None:
            target: Role = "target"
            if self.channels == 1:
                return (target,)
            outputs = Graph(self.window, self.channels, self.layers, targets=[0]).output.width
            return (target,) * self.channels if outputs % self.channels == 0 else None
        for role in roles:
            check_choice("each of roles", role, get_args(Role))
        if len(roles) != self.channels:
            raise InputError(f"roles has {len(roles)} entries for {self.channels} channels")
        if "target" not in roles:
            raise InputError(f"roles must name at least one 'target', got {roles}")
        return tuple(roles)

    def require_roles(self) -> None:
        if self.roles is None:
            raise InputError(
                f"the network reads {self.channels} channels and gives {self.outputs} values, "
                f"so a rollout cannot tell what to feed back: {ROLES_HINT}"
            )

    @cached_property
    def window_graph(self) -> Graph:
        """One step of a rollout that slides its window."""
        if self.graph.output.flat:
            return self.graph
        return self._graph(self.window, [*self.layers, Last()])  # only that step is a forecast

    @cached_property
    def carry_graph(self) -> Graph:
        """One step of a rollout that carries its state."""
        if obstacle := self.graph.why_whole_window:
            raise InputError(f"state='carry' cannot run {obstacle}, which needs a window")
        return self.window_graph.with_window(1)

    def _graph(self, steps: int, layers: Sequence[Layer]) -> Graph:
        targets = self.channels_in("target")
        return Graph(steps, self.channels, layers, targets, self.known, self.future_steps)


@lru_cache(maxsize=256)
def parse(spec: str) -> Architecture:
    """The architecture whose JSON form is `spec`."""
    try:
        fields = json.loads(spec)
        layers = [KINDS[options.pop("kind")](**options) for options in fields.pop("layers")]
        return Architecture(layers=layers, **fields)
    except KeyError as error:
        raise InputError(f"not a network description: {error} is missing or unknown") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"not a network description: {error}") from error

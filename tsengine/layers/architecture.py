"""A network without its weights: the window, the channels' roles, and the layers."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Literal, get_args

from tsengine.errors import InputError, check_choice, check_int
from tsengine.layers.activate import Activate
from tsengine.layers.base import Layer
from tsengine.layers.chain import Chain, head_position
from tsengine.layers.conv import Conv1d
from tsengine.layers.dense import Dense
from tsengine.layers.limits import MAX_LAYERS, MAX_WINDOW
from tsengine.layers.pooling import AvgPool, MaxPool
from tsengine.layers.recurrent import GRU, LSTM, RNN
from tsengine.layers.reductions import Flatten, Last, Mean
from tsengine.layers.scaling import Denormalize, Normalize, Scale, Unscale
from tsengine.layers.skips import LinearSkip, Skip

Role = Literal["target", "future", "past"]

_KINDS: dict[str, type[Layer]] = {
    kind.__name__: kind
    for group in (
        (Dense, Conv1d, Activate, MaxPool, AvgPool, RNN, GRU, LSTM, Flatten, Last, Mean),
        (Scale, Unscale, Normalize, Denormalize, Skip, LinearSkip),
    )
    for kind in group
}
_ROLES_HINT = (
    "say what each channel is, as in roles=['target', 'future', 'past'], "
    "when you build or import the network"
)


class Architecture:
    """`spec` is its JSON form, which the torch ops take and model files store."""

    def __init__(
        self,
        window: int,
        layers: Sequence[Layer],
        channels: int | None = None,
        roles: Sequence[Role] | None = None,
    ) -> None:
        self.window = check_int("window", window, 1, MAX_WINDOW)
        self.layers = tuple(layers)
        check_int("the number of layers", len(self.layers), 1, MAX_LAYERS)
        for layer in self.layers:
            if type(layer) not in _KINDS.values():
                raise TypeError(f"layers must come from tsengine.layers, got {layer!r}")
        if channels is None:
            channels = 1 if roles is None else len(roles)
        without_targets = Chain(self.window, channels, self.layers)
        self.channels = without_targets.input.width
        self.outputs = without_targets.output.width
        self.roles = self._resolve_roles(roles)
        self.chain = Chain(self.window, self.channels, self.layers, self.channels_in("target"))
        self.known = self.channels_in("future")
        self._check_targets()
        inputs = {"window": self.window, "channels": self.channels, "roles": self.roles}
        specs = [{"kind": layer.kind} | layer.options for layer in self.layers]
        self.spec = json.dumps(inputs | {"layers": specs})

    def channels_in(self, role: Role) -> tuple[int, ...]:
        return tuple(channel for channel, name in enumerate(self.roles or ()) if name == role)

    def _resolve_roles(self, roles: Sequence[Role] | None) -> tuple[Role, ...] | None:
        if roles is None:
            target: Role = "target"
            return (target,) * self.channels if self.outputs % self.channels == 0 else None
        for role in roles:
            check_choice("each of roles", role, get_args(Role))
        if len(roles) != self.channels:
            raise InputError(f"roles has {len(roles)} entries for {self.channels} channels")
        if "target" not in roles:
            raise InputError(f"roles must name at least one 'target', got {roles}")
        return tuple(roles)

    def _check_targets(self) -> None:
        targets = len(self.chain.targets)
        for stage in self.chain.stages:
            layer, width = stage.layer, stage.input.width
            if layer.needs_targets and not targets:
                raise InputError(f"{layer} must know the target channels: {_ROLES_HINT}")
            if isinstance(layer, Skip | Unscale | Denormalize) and width % targets:
                raise InputError(
                    f"{layer} needs whole steps of {targets} targets, got {width} values"
                )

    def require_roles(self) -> None:
        if self.roles is None:
            raise InputError(
                f"the network reads {self.channels} channels and gives {self.outputs} values, "
                f"so a rollout cannot tell what to feed back: {_ROLES_HINT}"
            )

    @cached_property
    def window_chain(self) -> Chain:
        """One step of a rollout that slides its window."""
        return self._rollout_chain(self.window)

    @cached_property
    def carry_chain(self) -> Chain:
        """One step of a rollout that carries its state."""
        for layer in self.layers:
            if layer.needs_window:
                raise InputError(f"state='carry' cannot run {layer}, which needs a window")
        return self._rollout_chain(1)

    def _rollout_chain(self, steps: int) -> Chain:
        layers = list(self.layers)
        if not self.chain.output.flat:  # an output at each step: only the last step is a forecast
            layers.insert(head_position(layers), Last())
        return Chain(steps, self.channels, layers, self.chain.targets)


@lru_cache(maxsize=256)
def parse(spec: str) -> Architecture:
    """The architecture whose JSON form is `spec`."""
    try:
        fields = json.loads(spec)
        layers = [_KINDS[options.pop("kind")](**options) for options in fields.pop("layers")]
        return Architecture(layers=layers, **fields)
    except KeyError as error:
        raise InputError(f"not a network description: {error} is missing or unknown") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"not a network description: {error}") from error

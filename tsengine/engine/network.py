"""A description and one weight tensor."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Protocol, Self

import torch
from torch import Tensor, nn

from tsengine.backends.memory import require_tensor_memory
from tsengine.engine import files
from tsengine.engine.seeds import seeds_for
from tsengine.engine.to_torch import to_torch
from tsengine.engine.weight_init import Start, fresh_weights
from tsengine.errors import InputError
from tsengine.layers import Scale
from tsengine.layers.architecture import Architecture, Role, parse
from tsengine.layers.base import Layer
from tsengine.layers.limits import check_int
from tsengine.ops import checks
from tsengine.ops.network import forward


class Network(nn.Module):
    """`layers` on a window of `window` steps, with `weights` of [models, parameters].

    One row of weights serves all series; many rows are a model for each series or ensemble member.
    `roles` says of each channel whether it is a "target", known in the "future", or known only in
    the "past". Without it, all channels are targets if the output has room for them.

    `start` is how weights are drawn: as in "torch" or "keras", as torch's but with "xavier"-uniform
    matrices, or all from a normal distribution with the given standard deviation.
    """

    architecture: Architecture
    weights: nn.Parameter
    start: Start
    _fresh: int | None = None  # the fingerprint of the weights as they were drawn

    def __init__(
        self,
        window: int,
        layers: Sequence[Layer],
        *,
        channels: int | None = None,
        roles: Sequence[Role] | None = None,
        start: Start = "torch",
        seed: int = 0,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        architecture = Architecture(window, layers, channels, roles)
        if unread := architecture.chain.unread_steps():
            warnings.warn(
                f"pooling discards a remainder, so the newest {unread} of the {window} inputs "
                "never get past it: change the window, the padding or the pool",
                stacklevel=2,
            )
        weights = _drawn(architecture, start, 1, seed, torch.empty(0, dtype=dtype))
        self._adopt(architecture.spec, weights, start)
        self._as_fresh()

    @classmethod
    def from_weights(cls, spec: str, weights: Tensor, start: Start = "torch") -> Self:
        """The network that `spec` describes, on the memory of `weights` [models, parameters]."""
        network = cls.__new__(cls)
        network._adopt(spec, weights, start)
        return network

    def _adopt(self, spec: str, weights: Tensor, start: Start) -> None:
        super().__init__()
        self.start = start
        self.architecture = parse(spec)
        checks.check_float("weights", weights)
        checks.check_shape("weights", weights, "models", self.architecture.chain.parameter_count)
        checks.check_at_least("the number of models", len(weights), 1)
        self.weights = nn.Parameter(weights.detach())

    @property
    def window(self) -> int:
        return self.architecture.window

    @property
    def channels(self) -> int:
        return self.architecture.channels

    @property
    def roles(self) -> tuple[Role, ...] | None:
        return self.architecture.roles

    @property
    def layers(self) -> tuple[Layer, ...]:
        """A `Scale` comes with its present values, [models, channels] if the models differ."""
        layers = list(self.architecture.layers)
        for position, layer in enumerate(layers):
            if isinstance(layer, Scale):
                blocks = self.layer_weights(position).values()
                layers[position] = Scale(
                    *((v[0] if (v == v[0]).all() else v).tolist() for v in blocks)
                )
        return tuple(layers)

    @property
    def spec(self) -> str:
        """The description as JSON, as the ops take it."""
        return self.architecture.spec

    def forward(self, x: Tensor, model_index: checks.Indices | None = None) -> Tensor:
        """One step: [batch, window, channels] -> [batch, outputs], or [batch, steps, outputs]."""
        x = self.as_windows(x)
        y: Tensor = forward(x, self.weights, self.spec, checks.as_integers(model_index))
        return y

    def as_windows(self, x: Tensor) -> Tensor:
        """Where the window or the channels number one, that axis may be absent or anywhere."""
        checks.check_tensor("x", x)
        window, channels = self.architecture.window, self.architecture.channels
        if 1 in (window, channels) and x.shape[1:] in ((window * channels,), (channels, window)):
            return x.reshape(x.shape[0], window, channels)
        return x

    def layer_weights(self, position: int) -> dict[str, Tensor]:
        """The weights of one layer by name, each a writable view of shape [models, ...]."""
        return self.architecture.chain.stages[position].weights(self.weights.detach())

    def repeat(
        self, models: int, *, seed: int | checks.Indices = 0, start: Start | None = None
    ) -> Self:
        """Independently started models of this architecture, which keep its fixed scaling.

        With a seed for each, such as its id, a model does not depend on its row.
        """
        if len(self) != 1:
            raise InputError(
                f"repeat needs a single model, got {len(self)}: pick one, as in net[0]"
            )
        start, own = self.start if start is None else start, self.weights.detach()
        weights = _drawn(self.architecture, start, check_int("models", models, 1), seed, own)
        fixed = self.architecture.chain.fixed_count
        weights[:, :fixed] = own[:, :fixed]
        return self.from_weights(self.spec, weights, start)._as_fresh()

    @property
    def untrained(self) -> bool:
        """Whether the weights are as the constructor or `repeat` drew them."""
        return self._fresh is not None and self._fresh == self._fingerprint()

    def _as_fresh(self) -> Self:
        self._fresh = self._fingerprint()
        return self

    def _fingerprint(self) -> int:
        return int(self.weights.detach().float().view(torch.int32).sum())

    def to_torch(self) -> nn.Module:
        """A copy in plain torch modules, which gives what `self(x)` gives."""
        if len(self) != 1:
            raise InputError(
                f"to_torch needs a single model, got {len(self)}: pick one, as in net[0]"
            )
        return to_torch(self.architecture.chain, self.weights.detach())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file, which replaces `path` only once it is complete."""
        checks.check_float("weights", self.weights)
        files.write(path, "network", self.spec, {"weights": self.weights.detach()})

    def __len__(self) -> int:
        return self.weights.shape[0]

    def __getitem__(self, models: int | slice | checks.Indices) -> Self:
        """A copy of one model, or of several."""
        rows = self.weights.detach()[int(models) if isinstance(models, Integral) else models]
        return self.from_weights(self.spec, torch.atleast_2d(rows).clone(), self.start)

    def __iter__(self) -> Iterator[Self]:
        return (self[model] for model in range(len(self)))

    def extra_repr(self) -> str:
        models, parameters = self.weights.shape
        summary = f"window={self.window}, roles={self.roles}, {models=}, {parameters=}"
        return "\n".join([summary, *map(repr, self.architecture.layers)])


class SupportsToNetwork(Protocol):
    """Such as the module that `accelerate` returns."""

    def to_network(self) -> Network: ...


def as_network(network: Network | SupportsToNetwork) -> Network:
    if isinstance(network, Network):
        return network
    if not hasattr(network, "to_network"):
        raise TypeError(
            f"network must be a tsengine Network, got {type(network).__name__}: "
            "tsengine.from_torch makes one from a torch module"
        )
    return network.to_network()


def _drawn(
    architecture: Architecture, start: Start, models: int, seed: int | checks.Indices, like: Tensor
) -> Tensor:
    checks.check_float("the network", like)
    require_tensor_memory("the weights", (models, architecture.chain.parameter_count + 2), like)
    seeds = seeds_for(seed, models, like)
    checks.check_indices("seed", seeds, like)
    checks.check_shape("seed", seeds, models)
    return fresh_weights(architecture.chain, start, seeds, like)


def stack(networks: Iterable[Network]) -> Network:
    """One network that holds a copy of all these networks' models, in order."""
    networks = list(networks)
    checks.check_at_least("the number of networks", len(networks), 1)
    for position, network in enumerate(networks):
        if not isinstance(network, Network):
            raise TypeError(f"networks[{position}] must be a Network, got {type(network).__name__}")
        if network.spec != networks[0].spec:
            raise InputError(
                f"networks[{position}] has another architecture than networks[0]: "
                f"{network.spec} against {networks[0].spec}"
            )
        checks.check_same_type(
            f"networks[{position}]", network.weights, "the first", networks[0].weights
        )
    return Network.from_weights(networks[0].spec, torch.cat([net.weights for net in networks]))


def load(path: str | os.PathLike[str]) -> Network:
    """The network that `Network.save` wrote to `path`."""
    return files.load(path, "network", _from_file)


def _from_file(spec: str, tensors: dict[str, Tensor]) -> Network:
    if set(tensors) != {"weights"}:
        raise InputError(f"it is damaged: it holds the tensors {sorted(tensors)}")
    return Network.from_weights(spec, tensors["weights"])

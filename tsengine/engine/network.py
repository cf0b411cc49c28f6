"""`Network`: an architecture and one weight tensor, with a row for each model."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from numbers import Integral
from typing import Protocol, Self, cast

import torch
from torch import Tensor, nn

from tsengine.backends.memory import require_tensor_memory
from tsengine.engine import files
from tsengine.engine.inputs import as_input
from tsengine.engine.origin import Origin
from tsengine.engine.seeds import seeds_for
from tsengine.engine.to_torch import TorchNetwork
from tsengine.engine.weight_init import Init, initial_weights
from tsengine.errors import InputError, check_int
from tsengine.layers import Scale
from tsengine.layers.architecture import Architecture, Role, parse
from tsengine.layers.base import Layer, weight_views
from tsengine.ops import checks
from tsengine.ops.network import forward


class Network(nn.Module):
    """A torch module that runs `layers` on windows of `window` steps, with one or many models.

    `weights` is [models, parameters]. One row is a global model for all series. Many rows are a
    model for each series or ensemble member: `len`, indexing and iteration go over them.

    Args:
        roles: For each channel "target", "future" (a known covariate) or "past". By default all
            are targets, if the number of outputs is a multiple of `channels`.
        future_steps: How many steps of the known covariates after the window the layers can
            read, as their input "future".
        start: The initialisation: "torch", "keras", "xavier", or a normal's standard deviation.

    >>> net = Network(7, [te.layers.GRU(8), te.layers.Last(), te.layers.Dense(1)])
    >>> net(torch.zeros(32, 7)).shape, net.weights.shape
    (torch.Size([32, 1]), torch.Size([1, 273]))
    """

    architecture: Architecture
    weights: nn.Parameter
    start: Init
    #: It was taken from a network of several models. It then runs as they do, for the same bits.
    local: bool = False
    #: If it was imported: which of the model's tensors its weights are.
    origin: Origin | None = None
    _initial_fingerprint: int | None = None

    def __init__(
        self,
        window: int,
        layers: Sequence[Layer],
        *,
        channels: int | None = None,
        roles: Sequence[Role] | None = None,
        future_steps: int = 0,
        start: Init = "torch",
        seed: int = 0,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        architecture = Architecture(window, layers, channels, roles, future_steps)
        architecture.graph.warn_of_unused_steps()
        weights = _initialize(architecture, start, 1, seed, torch.empty(0, dtype=dtype))
        self._set_up(architecture.spec, weights, start)
        self._mark_untrained()

    @classmethod
    def from_weights(cls, spec: str, weights: Tensor, start: Init = "torch") -> Self:
        """A network from a JSON `spec`. It shares the memory of `weights` [models, parameters]."""
        network = cls.__new__(cls)
        network._set_up(spec, weights, start)
        return network

    def _set_up(self, spec: str, weights: Tensor, start: Init) -> None:
        super().__init__()
        self.start = start
        self.architecture = parse(spec)
        checks.check_float("weights", weights)
        checks.check_shape("weights", weights, "models", self.architecture.graph.parameter_count)
        checks.check_at_least("the number of models", len(weights), 1)
        self.weights = nn.Parameter(weights.detach())

    @property
    def window(self) -> int:
        return self.architecture.window

    @property
    def future_steps(self) -> int:
        return self.architecture.future_steps

    @property
    def channels(self) -> int:
        return self.architecture.channels

    @property
    def roles(self) -> tuple[Role, ...] | None:
        return self.architecture.roles

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers. A `Scale` has its current values, [models, channels] if models differ."""
        layers = list(self.architecture.layers)
        for position, layer in enumerate(layers):
            if isinstance(layer, Scale):
                blocks = self.layer_weights(position).values()
                terms = [rows[0] if (rows == rows[0]).all() else rows for rows in blocks]
                layers[position] = replace(layer, center=terms[0].tolist(), scale=terms[1].tolist())
        return tuple(layers)

    @property
    def spec(self) -> str:
        """The architecture as JSON, as the ops take it."""
        return self.architecture.spec

    def forward(
        self, x: Tensor, model_index: checks.Indices | None = None, *, future: Tensor | None = None
    ) -> Tensor:
        """[batch, window, channels] -> [batch, outputs], or [batch, steps, outputs].

        `model_index` [batch] picks each sequence's model. Without it there must be one model, or
        one for each sequence. `future` is [batch, future_steps, known channels].
        """
        x = as_input(self.architecture.graph, x, future)
        y: Tensor = forward(x, self.weights, self.spec, checks.as_integers(model_index))
        return y

    def layer_weights(self, position: int | str) -> dict[str, Tensor]:
        """The weights of the layer with this position or name, as writable views [models, ...].

        >>> Network(7, [te.layers.Dense(4)]).layer_weights(0)["weight"].shape
        torch.Size([1, 4, 1])
        """
        if isinstance(position, str):
            names = [layer.name for layer in self.architecture.layers]
            if position not in names:
                raise InputError(f"no layer has the name {position!r}")
            position = names.index(position)
        parameters = self.architecture.graph.layer_parameters[position]
        return weight_views(parameters, self.weights.detach())

    def repeat(
        self, models: int, *, seed: int | checks.Indices = 0, start: Init | None = None
    ) -> Self:
        """`models` newly initialised models of this architecture, which keep its `Scale` values
        and frozen weights.

        With a seed for each, such as its id, a model's weights do not depend on its row.

        >>> len(Network(7, [te.layers.Dense(4)]).repeat(100))
        100
        """
        self._require_one_model("repeat")
        start, own = self.start if start is None else start, self.weights.detach()
        weights = _initialize(self.architecture, start, check_int("models", models, 1), seed, own)
        fixed = self.architecture.graph.fixed_count
        weights[:, :fixed] = own[:, :fixed]
        fleet = self.from_weights(self.spec, weights, start)
        fleet.origin = self.origin
        return fleet._mark_untrained()

    @property
    def untrained(self) -> bool:
        """Whether the weights are still as the constructor or `repeat` initialised them."""
        known = self._initial_fingerprint
        return known is not None and known == self._fingerprint()

    def _mark_untrained(self) -> Self:
        self._initial_fingerprint = self._fingerprint()
        return self

    def _require_one_model(self, call: str) -> None:
        if len(self) != 1:
            raise InputError(f"{call} needs a single model, got {len(self)}: pick one, like net[0]")

    def _fingerprint(self) -> int:
        return int(self.weights.detach().float().view(torch.int32).sum())

    def to_torch(self) -> nn.Module:
        """A copy of a single model in `torch.nn` modules, with the same input and output.

        >>> Network(7, [te.layers.Dense(4)]).to_torch()(torch.zeros(32, 7)).shape
        torch.Size([32, 7, 4])
        """
        self._require_one_model("to_torch")
        return TorchNetwork(self.architecture.graph, self.weights.detach())

    def copy_to(self, model: object) -> None:
        """Writes a single model's weights into the torch module or Keras model that it was imported
        from, or into another instance of it. On an error, nothing is written.

        >>> module = torch.nn.Linear(7, 1)
        >>> network = te.from_torch(module, torch.zeros(8, 7))
        >>> te.train(network, torch.rand(4, 50), epochs=2).network.copy_to(module)
        """
        self._require_one_model("copy_to")
        if self.origin is None:
            raise InputError(
                "copy_to needs a network from from_torch or from_keras, or a stack of imports of "
                "one kind of model: to_torch() gives a module for any other"
            )
        self.origin.write(self.weights[0], model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file atomically. `load` reads it, and has an example."""
        checks.check_float("weights", self.weights)
        fields = json.loads(self.spec) | ({"local": True} if self.local else {})
        fields |= {"untrained": True} if self.untrained else {}
        spec = json.dumps(fields | ({"origin": asdict(self.origin)} if self.origin else {}))
        files.write(path, "network", spec, {"weights": self.weights.detach()})

    def __len__(self) -> int:
        return self.weights.shape[0]

    def __getitem__(self, models: int | slice | checks.Indices) -> Self:
        """A copy of one model, or of several."""
        rows = self.weights.detach()[int(models) if isinstance(models, Integral) else models]
        picked = self.with_weights(torch.atleast_2d(rows).clone())
        picked.local = self.local or len(self) > 1
        return picked

    def with_weights(self, weights: Tensor) -> Self:
        """The same network on other `weights` [models, parameters], whose memory it shares."""
        other = self.from_weights(self.spec, weights, self.start)
        other.local, other.origin = self.local, self.origin
        return other

    def __iter__(self) -> Iterator[Self]:
        return (self[model] for model in range(len(self)))

    def extra_repr(self) -> str:
        models, parameters = self.weights.shape
        summary = f"window={self.window}, roles={self.roles}, {models=}, {parameters=}"
        return "\n".join([summary, *map(repr, self.architecture.layers)])


class SupportsToNetwork(Protocol):
    """A module that converts to a network, such as the one that `accelerate` returns."""

    def to_network(self) -> Network: ...


def as_network(network: Network | SupportsToNetwork, shares_gradients: bool = False) -> Network:
    """With `shares_gradients`, an accelerated module gets the gradients of the weights."""
    if isinstance(network, Network):
        return network
    if shares_gradients and (live := getattr(network, "_rollout_network", None)):
        return cast(Network, live())
    if not hasattr(network, "to_network"):
        raise TypeError(
            f"network must be a tsengine Network, got {type(network).__name__}: "
            "tsengine.from_torch makes one from a torch module"
        )
    return network.to_network()


def _initialize(
    architecture: Architecture, start: Init, models: int, seed: int | checks.Indices, like: Tensor
) -> Tensor:
    checks.check_float("the network", like)
    require_tensor_memory("the weights", (models, architecture.graph.parameter_count + 2), like)
    seeds = seeds_for(seed, models, like)
    checks.check_indices("seed", seeds, like)
    checks.check_shape("seed", seeds, models)
    return initial_weights(architecture.graph, start, seeds, like)


def stack(networks: Iterable[Network]) -> Network:
    """One network with a copy of all the models of these networks, which share an architecture.

    >>> len(stack(Network(7, [te.layers.Dense(4)], seed=seed) for seed in range(3)))
    3
    """
    networks = list(networks)
    checks.check_at_least("the number of networks", len(networks), 1)
    first = networks[0]
    for position, network in enumerate(networks):
        name = f"networks[{position}]"
        if not isinstance(network, Network):
            raise TypeError(f"{name} must be a Network, got {type(network).__name__}")
        if network.spec != first.spec:
            raise InputError(
                f"{name} has a different architecture from networks[0]: "
                f"{network.spec} against {first.spec}"
            )
        checks.check_same_type(name, network.weights, "the first", first.weights)
    stacked = Network.from_weights(first.spec, torch.cat([net.weights for net in networks]))
    if all(network.origin == first.origin for network in networks):
        stacked.origin = first.origin
    return stacked

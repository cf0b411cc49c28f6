"""The backend interface. The ops have checked each argument before it arrives here."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Protocol

from torch import Tensor

from tsengine.backends.training import TrainCall, TrainResult
from tsengine.layers import Conv1d, Graph

SymInt = Annotated[int, "may be symbolic under torch.compile"]
Pair = tuple[Tensor, Tensor]
#: (history, weights, out) -> forecasts. `out` is None, or is contiguous and overlaps no input.
PreparedRollout = Callable[[Tensor, Tensor, Tensor | None], Tensor]

#: h and c, each [layers, N, units]. None is zeros on the way in, and not wanted on the way out.
#: The whole state of any graph can be passed as h alone, [1, N, state size].
State = tuple[Tensor | None, Tensor | None]
NO_STATE: State = (None, None)

#: (graph, x, weights, model_index, state) -> y [N, steps, width] and the state [N, state size].
#: With None for the state, it starts from zero and the final one is not returned.
ForwardFunction = Callable[
    [Graph, Tensor, Tensor, Tensor | None, Tensor | None], tuple[Tensor, Tensor | None]
]


@dataclass(slots=True)
class Batch:
    """The inputs of one pass through a graph."""

    graph: Graph
    x: Tensor  # [N, steps, C]
    weights: Tensor  # [models, parameters]; without `model_index`, one row or N
    model_index: Tensor | None = None  # [N]
    initial: State = NO_STATE
    # In Triton's long convolution a row has many sequences: b starts at `b * stride - before`.
    branches: int = 1
    stride: int = 0
    before: int = 0
    #: From `Backend.empty_activations`. The forward pass fills it, and the backward pass reads it.
    activations: Tensor | None = None
    x_requires_grad: bool = True  # if not, the gradient of `x` may come back empty
    dx_steps: int | None = None  # it may come back with only these first steps


@dataclass(slots=True)
class GatherCall:
    """The arguments of the `gather_windows` op. Its index and offsets are checked by the kernel."""

    series: Tensor  # [N, T, C]; with offsets, [T, C]
    center: Tensor | None  # [N, C]
    scale: Tensor | None  # [N, C], given with `center`
    offsets: Tensor | None  # [N + 1]
    index: Tensor  # [B, 2]: series and start
    size: SymInt
    horizon: SymInt

    def empty_results(self) -> Pair:
        new_empty, count = self.series.new_empty, self.index.shape[0]
        channels = self.series.shape[-1]
        return new_empty(count, self.size, channels), new_empty(count, self.horizon, channels)


@dataclass(slots=True)
class RolloutCall:
    """The rollout op's arguments. Its schema is made from these fields, and C++ reads them by name.

    Shapes are those after the checks: N series, C channels, F known-future channels, K targets.
    """

    history: Tensor  # [N, T] or [N, T, C]; with offsets, [T] or [T, C]
    weights: Tensor  # [models, parameters]
    spec: str  # the architecture as JSON
    steps: SymInt
    carry: bool = False
    ensemble: bool = False
    argmax: bool = False
    offsets: Tensor | None = None  # [N + 1]
    origins: Tensor | None = None  # [N, origins]; a negative one counts from its series' end
    model_index: Tensor | None = None  # [N]
    future: Tensor | None = None  # [N, rows, F], starting where each series ends
    low: Tensor | None = None  # [N, K]
    high: Tensor | None = None  # [N, K]
    paths: SymInt | None = None
    noise: Tensor | None = None  # [N, K]
    seeds: Tensor | None = None  # [N]
    quantiles: Sequence[float] | None = None
    local: bool = False  # the models are from a fleet, even if there is only one here

    # The checks fill these in.
    graph: Graph = field(init=False)  # one step; its output is flat
    size: tuple[int, ...] = field(init=False)  # of the result

    @property
    def path_count(self) -> int:
        return self.paths or 1

    @property
    def shared(self) -> bool:
        """Whether all series have one model, which is from no fleet."""
        from_fleet = self.model_index is not None or self.local or self.ensemble
        return self.weights.size(0) == 1 and not from_fleet

    @property
    def advance(self) -> int:
        """The steps that one pass through the graph forecasts."""
        return 1 if self.argmax else self.graph.output.width // len(self.graph.targets)


class Backend(Protocol):
    #: Whether `backward` takes a rollout: an `x` with further steps, and a `dy` for each pass.
    unrolls: bool = False

    def windows(self, series: Tensor, size: int, step: int, horizon: int) -> Pair:
        """[N, T] -> [N, windows, size] and [N, windows, horizon]."""

    def gather_windows(self, call: GatherCall) -> Pair:
        """[B, size, C] and [B, horizon, C]. It raises IndexError for a window out of range."""

    def empty_activations(self, batch: Batch, stateful: bool) -> Tensor | None:
        """Room for what a forward pass should save, or None if the backward pass runs it again."""
        return None

    def forward(self, batch: Batch) -> Tensor:
        y = batch.x.new_empty(*batch.graph.output_size(batch.x.shape[0]))
        self.forward_stateful(batch, y, NO_STATE)
        return y

    def backward(self, batch: Batch, dy: Tensor) -> Pair:
        """The gradients of `x` and `weights`."""
        return self.backward_stateful(batch, dy, NO_STATE, NO_STATE)

    def forward_stateful(self, batch: Batch, y: Tensor, final: State) -> None:
        """Fills `final` and `y`, which is [N, steps, width], or [N, width] for a flat output."""

    def backward_stateful(
        self, batch: Batch, dy: Tensor | None, dfinal: State, dinitial: State
    ) -> Pair:
        """Fills `dinitial`, and returns the gradients of `x` and `weights`."""

    def conv1d(self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None) -> Tensor:
        """[N, C, length] -> [N, filters, pooled length], for any length. `index` picks models."""

    def conv1d_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None, dy: Tensor
    ) -> Pair:
        """The gradients of `x` and `weights`."""

    def rollout(self, call: RolloutCall) -> Tensor:
        """[N, members, origins, paths or quantiles, steps, K], in the shape `call.size`."""

    def prepare_rollout(self, call: RolloutCall) -> PreparedRollout:
        """`rollout` for any history and weights of the same shapes and types.

        The caller may then delete those two from `call`.
        """

        def run(history: Tensor, weights: Tensor, out: Tensor | None) -> Tensor:
            one = copy(call)
            one.history, one.weights = history, weights
            forecasts = self.rollout(one)
            return forecasts if out is None else out.copy_(forecasts)

        return run

    def train(self, call: TrainCall) -> TrainResult:
        """The whole loop. It calls `progress.report` several times a second."""


@lru_cache(maxsize=256)
def conv_graphs(layer: Conv1d, channels: int, length: int) -> tuple[Graph, Graph]:
    """The layer on a whole series, and on just the steps under one output position."""
    position = Graph(layer.receptive_field, channels, [replace(layer, padding=0)])
    return Graph(length, channels, [layer]), position

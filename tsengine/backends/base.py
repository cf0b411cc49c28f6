"""What every backend offers. The ops have checked each argument before it arrives here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from tsengine.backends.training import Trained, Training
from tsengine.layers import Chain, Conv1d

#: h and c, each [layers, N, units]. None is zeros on the way in, and not wanted on the way out.
#: The whole state of any chain can stand as h alone, [1, N, state size].
State = tuple[Tensor | None, Tensor | None]
NO_STATE: State = (None, None)

#: (chain, x, weights, model_index, state) -> y [N, steps, width] and the state [N, state size].
#: With None for the state, it starts from zero and the final one is not wanted.
Pass = Callable[[Chain, Tensor, Tensor, Tensor | None, Tensor | None], tuple[Tensor, Tensor | None]]


@dataclass(slots=True)
class Rollout:
    """One rollout. N counts series, C channels, F known-future channels, K targets."""

    chain: Chain  # one step; its output is flat
    carry: bool
    known: tuple[int, ...]  # the known-future channels
    weights: Tensor  # [models, parameters]
    history: Tensor  # [N, T] or [N, T, C]; with offsets, [T] or [T, C]
    steps: int
    size: tuple[int, ...]  # of the result
    ensemble: bool
    argmax: bool
    offsets: Tensor | None = None  # [N + 1]
    origins: Tensor | None = None  # [N, origins]; a negative one counts from its series' end
    model_index: Tensor | None = None  # [N]
    future: Tensor | None = None  # [N, rows, F], starting where each series ends
    low: Tensor | None = None  # [N, K]
    high: Tensor | None = None  # [N, K]
    paths: int = 1
    noise: Tensor | None = None  # [N, K]
    seeds: Tensor | None = None  # [N]
    quantiles: Sequence[float] = ()


class Backend(Protocol):
    """`weights` is [models, parameters]. Without `model_index`, it has one row or N."""

    def windows(self, series: Tensor, size: int, step: int, horizon: int) -> tuple[Tensor, Tensor]:
        """[N, T] -> [N, windows, size] and [N, windows, horizon]."""

    def gather_windows(
        self,
        series: Tensor,
        offsets: Tensor | None,
        index: Tensor,
        size: int,
        horizon: int,
        center: Tensor | None,
        scale: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Rows (series, start) of `index` -> [B, size, C] and [B, horizon, C].

        `series` is [N, T, C], or [T, C] with offsets; `center` and `scale` are both [N, C] or None.
        The rows and offsets have not been checked: one out of range raises IndexError.
        """

    def forward(
        self, chain: Chain, x: Tensor, weights: Tensor, model_index: Tensor | None
    ) -> Tensor:
        """[N, steps, C] -> the chain's output."""

    def backward(
        self, chain: Chain, x: Tensor, weights: Tensor, model_index: Tensor | None, dy: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The gradients of `x` and `weights`."""

    def recur(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        initial: State,
        y: Tensor,
        final: State,
    ) -> None:
        """Runs a chain that needs no window, and fills `y` [N, steps, width] and `final`."""

    def recur_backward(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        initial: State,
        dy: Tensor | None,
        dfinal: State,
        dinitial: State,
    ) -> tuple[Tensor, Tensor]:
        """Fills `dinitial`, and returns the gradients of `x` and `weights`."""

    def convolve(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None
    ) -> Tensor:
        """[N, C, length] -> [N, filters, pooled length], for signals of any length."""

    def convolve_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None, dy: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The gradients of `x` and `weights`."""

    def rollout(self, job: Rollout) -> Tensor:
        """[N, members, origins, paths or quantiles, steps, K], in the shape `job.size`."""

    def train(self, job: Training) -> Trained:
        """The whole loop. It calls `progress.report` several times a second."""


class KernelBackend(Backend):
    """One whose `recur` takes any chain, so that a plain pass is that without a state."""

    def forward(
        self, chain: Chain, x: Tensor, weights: Tensor, model_index: Tensor | None
    ) -> Tensor:
        y = x.new_empty(*chain.output_size(x.shape[0]))
        self.recur(chain, x, weights, model_index, NO_STATE, _with_steps(y), NO_STATE)
        return y

    def backward(
        self, chain: Chain, x: Tensor, weights: Tensor, model_index: Tensor | None, dy: Tensor
    ) -> tuple[Tensor, Tensor]:
        none = NO_STATE
        return self.recur_backward(
            chain, x, weights, model_index, none, _with_steps(dy), none, none
        )


def _with_steps(y: Tensor) -> Tensor:
    return y if y.dim() == 3 else y.unsqueeze(1)

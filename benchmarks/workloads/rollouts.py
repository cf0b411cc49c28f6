"""The rollouts that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

import tsengine as te
from benchmarks.workloads.flops import Work, carried_rollout, sliding_rollout
from benchmarks.workloads.parity_sample import rows_of, spread_rows
from tsengine.layers import Architecture

_CHECKED_ROWS = 256
_CHECKED_VALUES = 6144  # in the windows of those rows
_MAX_DISTINCT_MODELS = 100_000  # more series get copies of these


class Recurrent(nn.Module):
    """A recurrent layer with a dense head on its last step, as people write one."""

    def __init__(self, cell: type[nn.RNNBase], units: int, **options: str) -> None:
        super().__init__()
        self.rnn = cell(1, units, batch_first=True, **options)
        self.head = nn.Linear(units, 1)

    def forward(self, window: Tensor) -> Tensor:
        return self.head(self.rnn(window)[0][:, -1])


def relu_rnn(units: int = 8) -> nn.Module:
    return Recurrent(nn.RNN, units, nonlinearity="relu")


def cnn() -> nn.Module:
    """The sunspot network, with torch's default initialisation. Its own gives forecasts too small
    for a parity check to mean anything."""
    module = te.models.SunspotCNN()
    for layer in module.modules():
        if isinstance(layer, nn.Conv1d | nn.Linear):
            layer.reset_parameters()
    return module


@dataclass(frozen=True)
class Workload:
    """A module that forecasts the next step of each channel from a window, rolled out."""

    name: str
    build: Callable[[], nn.Module]
    input_shape: tuple[int, ...]  # of one window, as the module takes it
    sequences: int
    steps: int
    dtype: torch.dtype = torch.float32
    per_series: bool = False
    carried_history: int | None = None  # its length, for state="carry"
    contractive: bool = False  # rounding errors decay, so parity must hold end to end
    device: str = "cpu"

    @property
    def label(self) -> str:
        return f"{self.name}, {self.sequences:,} x {self.steps}"

    @cached_property
    def module(self) -> nn.Module:
        return self._built().to(self.device)

    def _built(self) -> nn.Module:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.build().to(self.dtype).eval().requires_grad_(False)

    @cached_property
    def _imported(self) -> te.Network:
        network = te.from_torch(self._built(), torch.zeros(2, *self.input_shape, dtype=self.dtype))
        if network.architecture.outputs != network.channels:
            raise ValueError(
                f"{self.name} must give one value for each channel, but it reads "
                f"{network.channels} and gives {network.architecture.outputs}"
            )
        return network

    @property
    def architecture(self) -> Architecture:
        """It needs no data on the device."""
        return self._imported.architecture

    @cached_property
    def network(self) -> te.Network:
        if not self.per_series:
            return self._imported.to(self.device)
        models = self._imported.repeat(min(self.sequences, _MAX_DISTINCT_MODELS)).to(self.device)
        return models[torch.arange(self.sequences, device=self.device) % len(models)]

    @cached_property
    def history(self) -> Tensor:
        size = (self.sequences, self.carried_history or self.network.window)
        size += (self.network.channels,) * (self.network.channels > 1)
        generator = torch.Generator(self.device).manual_seed(0)
        return torch.randn(size, dtype=self.dtype, device=self.device, generator=generator)

    @property
    def state(self) -> str:
        return "carry" if self.carried_history else "window"

    @property
    def work(self) -> Work:
        architecture = self.architecture
        if self.carried_history:
            each = carried_rollout(architecture.carry_graph, self.carried_history, self.steps)
        else:
            each = sliding_rollout(architecture.window_graph, self.steps, not self.per_series)
        values = self.history.numel() + self.network.weights.numel()
        values += self.sequences * self.steps * architecture.channels
        return Work(each * self.sequences, values, self.dtype)

    def engine(self) -> Callable[[], Tensor]:
        network, history, steps, state = self.network, self.history, self.steps, self.state
        return lambda: te.rollout(network, history, steps, state=state)

    def error(self, forecasts: Any) -> float:
        """Of some rows against the float64 reference, as a share of the tolerance."""
        fitting = max(2, _CHECKED_VALUES // self.network.window)
        rows = spread_rows(self.sequences, min(_CHECKED_ROWS, fitting))
        network = self.network[rows.to(self.device) if self.per_series else 0].cpu().double()
        history, found = rows_of(self.history, rows), rows_of(forecasts, rows)
        found = found.reshape(len(rows), self.steps, *history.shape[2:])
        roll = partial(te.rollout, network, state=self.state)
        with te.backend("reference"), torch.no_grad():
            if self.contractive:
                exact = roll(history, self.steps)
            else:  # each step, on the runner's own earlier forecasts
                origins = history.shape[1] + torch.arange(self.steps)
                history = torch.cat([history, found], 1)
                exact = roll(history, 1, origins=origins)[:, :, 0]
        share = 1e-6 if self.dtype == torch.float32 else 1e-12
        return float((found - exact).abs().max() / (share * history.abs().max()))


_contractive = partial(Workload, contractive=True)
MLP = _contractive("Markov MLP", te.models.MarkovMLP, (4,), 100_000, 64)
CNN = _contractive("Sunspot CNN", cnn, (1, 6), 16_384, 24)
RNN_8 = _contractive("RNN 8", relu_rnn, (7, 1), 100_000, 7)

GRU_32 = _contractive("GRU 32", partial(Recurrent, nn.GRU, 32), (24, 1), 2_048, 24)
LSTM_64 = _contractive("LSTM 64", partial(Recurrent, nn.LSTM, 64), (24, 1), 1_024, 24)

WORKLOADS = [
    MLP,
    replace(MLP, sequences=933),
    replace(MLP, sequences=1, steps=396),
    CNN,
    RNN_8,
    _contractive("RNN 64", partial(Recurrent, nn.RNN, 64), (24, 1), 2_048, 24),
    GRU_32,
    LSTM_64,
    replace(RNN_8, name="RNN 8 per series", per_series=True),
    replace(RNN_8, name="RNN 8 carried", carried_history=56),
    replace(CNN, name="Sunspot CNN float64", dtype=torch.float64),
]

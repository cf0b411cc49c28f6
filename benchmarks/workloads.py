"""The rollouts that are timed, and the ratio to the fastest peer that each must reach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

import tsengine as te

_MOST_DRAWN = 100_000  # models; more series get copies of these


class Recurrent(nn.Module):
    """A recurrent layer with a dense head on its last step, as people write one."""

    def __init__(self, cell: type[nn.RNNBase], units: int, **options: str) -> None:
        super().__init__()
        self.rnn = cell(1, units, batch_first=True, **options)
        self.head = nn.Linear(units, 1)

    def forward(self, window: Tensor) -> Tensor:
        return self.head(self.rnn(window)[0][:, -1])


def rnn8() -> nn.Module:
    return Recurrent(nn.RNN, 8, nonlinearity="relu")


def cnn() -> nn.Module:
    """The sunspot network, started as torch would: its own start gives forecasts too small for a
    parity check to mean anything."""
    module = te.models.SunspotCNN()
    for layer in module.modules():
        if isinstance(layer, nn.Conv1d | nn.Linear):
            layer.reset_parameters()
    return module


@dataclass(frozen=True)
class Workload:
    name: str
    build: Callable[[], nn.Module]
    input_shape: tuple[int, ...]  # of one window, as the module takes it
    sequences: int
    steps: int
    target: float
    dtype: torch.dtype = torch.float32
    per_series: bool = False
    carried_history: int | None = None  # its length, for state="carry"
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
    def network(self) -> te.Network:
        network = te.from_torch(self._built(), torch.zeros(2, *self.input_shape, dtype=self.dtype))
        if not self.per_series:
            return network.to(self.device)
        models = network.repeat(min(self.sequences, _MOST_DRAWN)).to(self.device)
        return models[torch.arange(self.sequences, device=self.device) % len(models)]

    @cached_property
    def history(self) -> Tensor:
        size = (self.sequences, self.carried_history or self.network.window)
        generator = torch.Generator(self.device).manual_seed(0)
        return torch.randn(size, dtype=self.dtype, device=self.device, generator=generator)

    @property
    def state(self) -> str:
        return "carry" if self.carried_history else "window"


WORKLOADS = [
    Workload("Markov MLP", te.models.MarkovMLP, (4,), 100_000, 64, target=8),
    Workload("Markov MLP", te.models.MarkovMLP, (4,), 933, 64, target=7),
    Workload("Markov MLP", te.models.MarkovMLP, (4,), 1, 396, target=0.5),
    Workload("Sunspot CNN", cnn, (1, 6), 16_384, 24, target=3.5),
    Workload("RNN 8", rnn8, (7, 1), 100_000, 7, target=3),
    Workload("RNN 64", lambda: Recurrent(nn.RNN, 64), (24, 1), 2_048, 24, target=1.3),
    Workload("GRU 32", lambda: Recurrent(nn.GRU, 32), (24, 1), 2_048, 24, target=4.5),
    Workload("LSTM 64", lambda: Recurrent(nn.LSTM, 64), (24, 1), 1_024, 24, target=1.4),
    Workload("RNN 8 per series", rnn8, (7, 1), 100_000, 7, target=2, per_series=True),
    Workload("RNN 8 carried", rnn8, (7, 1), 100_000, 7, target=2, carried_history=56),
    Workload("Sunspot CNN float64", cnn, (1, 6), 16_384, 24, target=2, dtype=torch.float64),
]

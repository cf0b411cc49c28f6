"""The training runs that are timed: Adam on the squared error."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

import tsengine as te
from benchmarks.workloads.flops import Work, with_backward
from benchmarks.workloads.parity_sample import rows_of, spread_rows
from tsengine.backends.reference.shuffle import epoch_key, shuffled
from tsengine.models import MarkovMLP, SalesRNN, SunspotCNN, TemperatureMLP

CHECKED_EPOCHS = 3  # after that, rounding makes two runs diverge
_CHECKED_MODELS = 8


@dataclass(frozen=True)
class Training:
    name: str
    build: Callable[[], nn.Module]
    input_shape: tuple[int, ...]  # of one window, as the module takes it
    length: int  # of each series
    batch_size: int
    epochs: int
    models: int = 1
    shuffle: bool | str = True
    lr: float = 1e-3
    device: str = "cpu"

    @cached_property
    def modules(self) -> list[nn.Module]:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return [self.build() for _ in range(min(self.models, 4))]

    @cached_property
    def network(self) -> te.Network:
        """A few different initialisations, repeated."""
        example = torch.zeros(2, *self.input_shape).to(next(self.modules[0].parameters()))
        initial = te.stack(te.from_torch(module, example) for module in self.modules)
        return initial[torch.arange(self.models) % len(initial)].to(self.device)

    @cached_property
    def series(self) -> Tensor:
        noise = torch.rand(self.models, self.length, generator=torch.Generator().manual_seed(0))
        return (0.5 + 0.3 * torch.arange(self.length).sin() + 0.2 * noise).to(self.network.weights)

    @cached_property
    def rows(self) -> tuple[Tensor, Tensor]:
        """[models, examples, window] and [models, examples, 1]."""
        return te.ops.windows(self.series, math.prod(self.input_shape))

    @cached_property
    def orders(self) -> Tensor:
        """[epochs, examples]: the engine's shuffle of each epoch."""
        count = self.rows[0].shape[1]
        places = torch.arange(count).expand(self.epochs, -1)
        keys = epoch_key(
            torch.tensor(0), torch.arange(self.epochs)[:, None] * (self.shuffle is True)
        )
        order = shuffled(keys, torch.tensor(count), places) if self.shuffle else places
        return order.to(self.device)

    @property
    def work(self) -> Work:
        examples = self.epochs * self.rows[0].shape[:2].numel()
        each = with_backward(self.network.architecture.graph)
        values = self.series.numel() + 2 * self.network.weights.numel()
        return Work(examples * each, values, self.series.dtype)

    def engine(self) -> Callable[[], Tensor]:
        """Like each peer, a function that trains and gives the losses [models, epochs]."""
        return partial(self._losses, self.network, self._data, self.epochs)

    def error(self, losses: Any) -> float:
        """Of the first epochs' losses against the float64 reference, as a share of the tolerance.

        A peer may train the first model alone.
        """
        rows, exact = self._exact
        rows = rows[rows < len(losses)]
        found = rows_of(losses, rows)[:, :CHECKED_EPOCHS]
        return float((found / exact[: len(rows)] - 1).abs().max()) / 1e-3

    @property
    def _data(self) -> Tensor | tuple[Tensor, Tensor]:
        is_table = self.network.channels > 1
        return (self.rows[0][0], self.rows[1][0]) if is_table else self.series

    def _losses(self, network: te.Network, data: Any, epochs: int) -> Tensor:
        options = {"batch_size": self.batch_size, "shuffle": self.shuffle, "lr": self.lr}
        return te.train(network, data, epochs=epochs, progress=False, **options).losses

    @cached_property
    def _exact(self) -> tuple[Tensor, Tensor]:
        rows, data = spread_rows(self.models, _CHECKED_MODELS), self._data
        network = self.network[rows.to(self.device)].cpu().double()
        is_table = isinstance(data, tuple)
        data = tuple(part.cpu().double() for part in data) if is_table else rows_of(data, rows)
        with te.backend("reference"):
            return rows, self._losses(network, data, min(self.epochs, CHECKED_EPOCHS))


SALES = Training("Sales RNN x 256, in order", SalesRNN, (7, 1), 821, 128, 300, 256, shuffle=False)
SHUFFLED_SALES = replace(SALES, name="Sales RNN x 256, shuffled", shuffle=True)
MARKOV = Training("Markov MLP, 190 steps", MarkovMLP, (4,), 604, 16, 5, lr=0.01)
TEMPERATURE = Training(
    "Temperature MLP (sigmoid), 22,000 steps",
    partial(TemperatureMLP, "sigmoid"),
    (14,),
    362,
    16,
    1000,
)
SUNSPOTS = Training(
    "Sunspot CNN float64, 1,800 steps", SunspotCNN, (1, 6), 2308, 128, 100, shuffle="once"
)
WORKLOADS = [SALES, SHUFFLED_SALES, MARKOV, TEMPERATURE, SUNSPOTS]

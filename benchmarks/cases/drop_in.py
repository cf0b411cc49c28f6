"""Each reference model with and without `accelerate`, at its own batch size."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import tsengine as te
from benchmarks.cases.base import CheckedRow, Row
from benchmarks.report.results import ENGINE
from benchmarks.workloads.flops import Work, multiply_adds, with_backward
from benchmarks.workloads.rollouts import cnn
from tsengine.models import MarkovMLP, SalesRNN, SymbolRNN, TemperatureMLP


@dataclass(frozen=True)
class Setup:
    name: str
    build: Callable[[], nn.Module]
    batch: tuple[int, ...]
    optimizer: type[torch.optim.Optimizer] = torch.optim.Adam
    symbols: bool = False  # cross-entropy on every step, and clipped gradients

    def model_and_batch(self) -> tuple[nn.Module, Tensor, Tensor]:
        torch.manual_seed(0)
        module = self.build()
        if self.symbols:
            return module, torch.randint(2, self.batch).float(), torch.randint(2, self.batch[:2])
        x = torch.randn(self.batch, dtype=next(module.parameters()).dtype)
        return module, x, torch.randn(len(x), 1, dtype=x.dtype)

    def loss(self, forecast: Tensor, y: Tensor) -> Tensor:
        if self.symbols:
            return functional.cross_entropy(forecast.flatten(0, 1), y.flatten())
        return functional.mse_loss(forecast, y)


class StackedLSTM(nn.Module):
    """Two layers with dropout between them, and a head on the last step."""

    def __init__(self, units: int = 64) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, units, num_layers=2, dropout=0.2, batch_first=True)
        self.head = nn.Linear(units, 1)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.lstm(x)
        forecast: Tensor = self.head(states[:, -1])
        return forecast


SETUPS = [
    Setup("Sunspot CNN", cnn, (128, 1, 6)),
    Setup("Temperature MLP (ReLU)", TemperatureMLP, (348, 14), torch.optim.SGD),
    Setup("Temperature MLP (sigmoid)", partial(TemperatureMLP, "sigmoid"), (16, 14)),
    Setup("Markov MLP", MarkovMLP, (16, 4)),
    Setup("Symbol RNN", partial(SymbolRNN, "rnn"), (64, 32, 1), symbols=True),
    Setup("Symbol GRU", partial(SymbolRNN, "gru"), (64, 32, 1), symbols=True),
    Setup("Symbol LSTM", partial(SymbolRNN, "lstm"), (64, 32, 1), symbols=True),
    Setup("Two LSTM layers of 64 with dropout", StackedLSTM, (64, 48, 1)),
    Setup("Sales RNN", SalesRNN, (128, 7, 1)),
]


@dataclass(eq=False, kw_only=True)
class DropInRow(CheckedRow):
    setup: Setup
    trains: bool

    @property
    def autograd(self) -> bool:
        return self.trains

    def prepare(self, runner: str) -> Callable[[], Any]:
        setup, (module, x, y) = self.setup, self._model_and_batch(runner)
        if not self.trains:
            return partial(module.eval(), x)
        # At a higher rate, thousands of steps would fit the batch, and leave denormal gradients.
        optimizer = setup.optimizer(module.parameters(), lr=1e-7)

        def step() -> None:
            optimizer.zero_grad()
            setup.loss(module(x), y).backward()
            if setup.symbols:
                nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimizer.step()

        return step

    def error(self, runner: str, first_result: Any) -> float:
        """Of the forecasts, or of the gradients that a step takes, against float64 torch's."""
        module, x, y = self.setup.model_and_batch()
        exact = copy.deepcopy(module).double()
        if self.trains:
            found = self._gradients(*self._model_and_batch(runner))
            wanted = self._gradients(exact, x.double(), y if self.setup.symbols else y.double())
        else:
            found, wanted = first_result, exact.eval()(x.double())
        share = 1e-5 if x.dtype == torch.float32 else 1e-12
        return float((found - wanted).abs().max() / (share * wanted.abs().max()))

    @property
    def work(self) -> Work:
        module, x, _ = self.setup.model_and_batch()
        graph = te.from_torch(module, x).architecture.graph
        each = with_backward(graph) if self.trains else multiply_adds(graph)
        return Work(len(x) * each, x.numel() + graph.parameter_count, x.dtype)

    def _model_and_batch(self, runner: str) -> tuple[nn.Module, Tensor, Tensor]:
        module, x, y = self.setup.model_and_batch()
        return te.accelerate(module, x) if runner == ENGINE else module, x, y

    def _gradients(self, module: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        torch.manual_seed(0)  # for the same dropout
        gradients = torch.autograd.grad(self.setup.loss(module(x), y), list(module.parameters()))
        return torch.cat([gradient.flatten() for gradient in gradients])


def rows() -> list[Row]:
    return [
        DropInRow(
            section="drop-in",
            name=f"{setup.name}, {'training step' if trains else 'inference'}",
            peers=("torch",),
            setup=setup,
            trains=trains,
        )
        for setup in SETUPS
        for trains in (True, False)
    ]

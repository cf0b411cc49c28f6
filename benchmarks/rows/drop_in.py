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
from benchmarks.report.results import ENGINE
from benchmarks.rows.base import Race, Row
from benchmarks.workloads.rollouts import cnn
from benchmarks.workloads.work import Work, multiply_adds, with_backward
from tsengine.models import MarkovMLP, SalesRNN, SymbolRNN, TemperatureMLP


@dataclass(frozen=True)
class Recipe:
    name: str
    build: Callable[[], nn.Module]
    batch: tuple[int, ...]
    optimiser: type[torch.optim.Optimizer] = torch.optim.Adam
    symbols: bool = False  # cross-entropy on every step, and clipped gradients
    mlp: bool = False  # it must be no slower, where the others must be faster

    def start(self) -> tuple[nn.Module, Tensor, Tensor]:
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


RECIPES = [
    Recipe("Sunspot CNN", cnn, (128, 1, 6)),
    Recipe("Temperature MLP (a)", TemperatureMLP, (348, 14), torch.optim.SGD, mlp=True),
    Recipe("Temperature MLP (b)", partial(TemperatureMLP, "sigmoid"), (16, 14), mlp=True),
    Recipe("Markov MLP", MarkovMLP, (16, 4), mlp=True),
    Recipe("Symbol RNN", partial(SymbolRNN, "rnn"), (64, 32, 1), symbols=True),
    Recipe("Symbol GRU", partial(SymbolRNN, "gru"), (64, 32, 1), symbols=True),
    Recipe("Symbol LSTM", partial(SymbolRNN, "lstm"), (64, 32, 1), symbols=True),
    Recipe("Sales RNN", SalesRNN, (128, 7, 1)),
]


@dataclass(eq=False, kw_only=True)
class DropInRow(Race):
    recipe: Recipe
    trains: bool

    @property
    def autograd(self) -> bool:
        return self.trains

    def prepare(self, runner: str) -> Callable[[], Any]:
        recipe, (module, x, y) = self.recipe, self._start(runner)
        if not self.trains:
            return partial(module.eval(), x)
        # So slow that thousands of steps on one batch do not fit it, and leave denormal gradients.
        optimiser = recipe.optimiser(module.parameters(), lr=1e-7)

        def step() -> None:
            optimiser.zero_grad()
            recipe.loss(module(x), y).backward()
            if recipe.symbols:
                nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimiser.step()

        return step

    def error(self, runner: str, first_result: Any) -> float:
        """Of the forecasts, or of the gradients that a step takes, against float64 torch's."""
        module, x, y = self.recipe.start()
        exact = copy.deepcopy(module).double()
        if self.trains:
            found = self._gradients(*self._start(runner))
            wanted = self._gradients(exact, x.double(), y if self.recipe.symbols else y.double())
        else:
            found, wanted = first_result, exact(x.double())
        share = 1e-5 if x.dtype == torch.float32 else 1e-12
        return float((found - wanted).abs().max() / (share * wanted.abs().max()))

    @property
    def work(self) -> Work:
        module, x, _ = self.recipe.start()
        chain = te.from_torch(module, x).architecture.chain
        each = with_backward(chain) if self.trains else multiply_adds(chain)
        return Work(len(x) * each, x.numel() + chain.parameter_count, x.dtype)

    def _start(self, runner: str) -> tuple[nn.Module, Tensor, Tensor]:
        module, x, y = self.recipe.start()
        return te.accelerate(module, x) if runner == ENGINE else module, x, y

    def _gradients(self, module: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        gradients = torch.autograd.grad(self.recipe.loss(module(x), y), list(module.parameters()))
        return torch.cat([gradient.flatten() for gradient in gradients])


def rows() -> list[Row]:
    return [
        DropInRow(
            section="drop-in",
            name=f"{recipe.name}, {'training step' if trains else 'inference'}",
            peers=("torch",),
            target=1 if recipe.mlp else 2 if trains else 3,
            recipe=recipe,
            trains=trains,
        )
        for recipe in RECIPES
        for trains in (True, False)
    ]

"""Each reference model with and without `accelerate`, at its own batch size, once the two agree."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

import tsengine as te
from benchmarks.turns import in_turns
from benchmarks.workloads import cnn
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

each_runner = in_turns(["tsengine", "torch"])
each_recipe = pytest.mark.parametrize(
    "recipe", RECIPES, ids=lambda recipe: recipe.name, scope="module"
)


def checked(recipe, runner):
    """The module to time and its batch. Its forecasts and gradients are held to float64 torch's."""
    module, x, y = recipe.start()
    exact = copy.deepcopy(module).double()
    if runner == "tsengine":
        module = te.accelerate(module, x)

    def outcome(module, x, y):
        forecast = module(x)
        gradients = torch.autograd.grad(recipe.loss(forecast, y), list(module.parameters()))
        with torch.no_grad():
            return forecast, module(x), torch.cat([gradient.flatten() for gradient in gradients])

    expected = outcome(exact, x.double(), y if recipe.symbols else y.double())
    share = 1e-5 if x.dtype == torch.float32 else 1e-12
    for got, wanted in zip(outcome(module, x, y), expected, strict=True):
        assert (got - wanted).abs().max() <= share * wanted.abs().max()
    return module, x, y


@each_runner
@each_recipe
def test_training_step(benchmark, recipe, turn, runner):
    benchmark.group = f"{recipe.name}, training step"
    benchmark.extra_info.update(runner=runner, target=1 if recipe.mlp else 2)
    module, x, y = checked(recipe, runner)
    # So slow that thousands of steps on one batch do not fit it, and leave denormal gradients.
    optimiser = recipe.optimiser(module.parameters(), lr=1e-7)

    def step():
        optimiser.zero_grad()
        recipe.loss(module(x), y).backward()
        if recipe.symbols:
            nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()

    benchmark(step)


@each_runner
@each_recipe
def test_inference(benchmark, recipe, turn, runner):
    benchmark.group = f"{recipe.name}, inference"
    benchmark.extra_info.update(runner=runner, target=1 if recipe.mlp else 3)
    module, x, _ = checked(recipe, runner)
    with torch.no_grad():
        benchmark(module.eval(), x)

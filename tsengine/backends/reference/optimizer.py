"""The definition of an optimiser's step: torch's arithmetic, with a row for each model."""

import math

import torch
from torch import Tensor

from tsengine.backends.training import Schedule, TrainOptions


def rate_share(schedule: Schedule, step: Tensor, total: Tensor) -> Tensor:
    """The share of `lr` at `step` of `total`: as `CosineAnnealingLR`, or as `OneCycleLR`."""
    step, total = step.double(), total.double()
    if schedule == "constant":
        return torch.ones_like(step)
    if schedule == "cosine":
        return _anneal(1, 0, step / total)
    peak = 0.3 * total - 1
    falling = _anneal(1, 1 / 25e4, (step - peak) / (total - 1 - peak))
    return torch.where(step <= peak, _anneal(1 / 25, 1, step / peak), falling)


def _anneal(start: float, end: float, share: Tensor) -> Tensor:
    return end + (start - end) / 2 * (torch.cos(math.pi * share) + 1)


class Optimizer:
    """Moves `weights` [models, trainable parameters] in place."""

    def __init__(self, recipe: TrainOptions, weights: Tensor) -> None:
        self.recipe, self.weights = recipe, weights
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        self.steps = weights.new_zeros(len(weights), 1, dtype=torch.float64)

    def step(self, gradient: Tensor, rate: Tensor, moves: Tensor) -> None:
        """`rate` and `moves` are [models, 1]."""
        recipe, weights, mean, square = self.recipe, self.weights, self.mean, self.square
        self.steps += moves
        if recipe.clip is not None:
            norm = gradient.double().norm(dim=1, keepdim=True)
            gradient = gradient * (recipe.clip / (norm + 1e-6)).clamp(max=1).to(gradient)
        if recipe.optimizer == "adamw":
            weights = weights * (1 - rate * recipe.weight_decay).to(weights)
        else:
            gradient = gradient + recipe.weight_decay * weights

        if recipe.optimizer == "sgd":
            mean = recipe.momentum * mean + gradient
            weights = weights - rate.to(weights) * mean
        else:
            first, second = recipe.betas
            mean = mean.lerp(gradient, 1 - first)
            square = second * square + (1 - second) * gradient * gradient
            spread = square.sqrt() / (1 - second**self.steps).sqrt().to(weights) + recipe.eps
            weights = weights - (rate / (1 - first**self.steps)).to(weights) * mean / spread
        for kept, new in ((self.weights, weights), (self.mean, mean), (self.square, square)):
            kept.copy_(torch.where(moves, new, kept))

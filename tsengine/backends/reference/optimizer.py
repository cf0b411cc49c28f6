"""The definition of an optimiser's step: torch's arithmetic, with a row for each model."""

import math

import torch
from torch import Tensor

from tsengine.backends.training import Schedule, TrainOptions


def lr_factor(schedule: Schedule, step: Tensor, total: Tensor) -> Tensor:
    """The multiplier of `lr` at `step` of `total`: as `CosineAnnealingLR`, or as `OneCycleLR`."""
    step, total = step.double(), total.double()
    if schedule == "constant":
        return torch.ones_like(step)
    if schedule == "cosine":
        return _anneal(1, 0, step / total)
    peak = 0.3 * total - 1
    falling = _anneal(1, 1 / 25e4, (step - peak) / (total - 1 - peak))
    return torch.where(step <= peak, _anneal(1 / 25, 1, step / peak), falling)


def _anneal(start: float, end: float, progress: Tensor) -> Tensor:
    return end + (start - end) / 2 * (torch.cos(math.pi * progress) + 1)


class BatchedOptimizer:
    """Updates `weights` [models, trainable parameters] in place."""

    def __init__(self, options: TrainOptions, weights: Tensor) -> None:
        self.options, self.weights = options, weights
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        self.steps = weights.new_zeros(len(weights), 1, dtype=torch.float64)

    def step(self, gradient: Tensor, lr: Tensor, active: Tensor) -> None:
        """`lr` and `active` are [models, 1]."""
        options, weights, mean, square = self.options, self.weights, self.mean, self.square
        self.steps += active
        if options.clip is not None:
            norm = gradient.double().norm(dim=1, keepdim=True)
            gradient = gradient * (options.clip / (norm + 1e-6)).clamp(max=1).to(gradient)
        if options.optimizer == "adamw":
            weights = weights * (1 - lr * options.weight_decay).to(weights)
        else:
            gradient = gradient + options.weight_decay * weights

        if options.optimizer == "sgd":
            mean = options.momentum * mean + gradient
            weights = weights - lr.to(weights) * mean
        else:
            first, second = options.betas
            mean = mean.lerp(gradient, 1 - first)
            square = second * square + (1 - second) * gradient * gradient
            denominator = square.sqrt() / (1 - second**self.steps).sqrt().to(weights) + options.eps
            weights = weights - (lr / (1 - first**self.steps)).to(weights) * mean / denominator
        for kept, new in ((self.weights, weights), (self.mean, mean), (self.square, square)):
            kept.copy_(torch.where(active, new, kept))

"""The definition of each loss."""

import torch
from torch import Tensor
from torch.nn import functional

from tsengine.backends.training import TrainOptions


def losses(recipe: TrainOptions, y: Tensor, targets: Tensor) -> Tensor:
    """The loss at each target, and zero where that is missing."""
    missing = targets.isnan()
    if recipe.loss == "cross_entropy":
        chosen = targets == torch.arange(y.shape[-1], device=y.device)
        return torch.where(chosen, -y.log_softmax(-1), 0).sum(-1, keepdim=True)
    error = (y - targets).masked_fill(missing, 0)
    if recipe.loss == "mse":
        return error.square()
    if recipe.loss == "huber":
        return functional.huber_loss(
            error, torch.zeros_like(error), reduction="none", delta=recipe.delta
        )
    if recipe.loss == "pinball":
        return (1 - recipe.quantile) * error.relu() + recipe.quantile * (-error).relu()
    return error.abs()

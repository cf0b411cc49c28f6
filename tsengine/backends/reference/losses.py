"""The definition of each loss."""

import torch
from torch import Tensor
from torch.nn import functional

from tsengine.backends.training import TrainOptions


def losses(options: TrainOptions, y: Tensor, targets: Tensor) -> Tensor:
    """The loss at each target, and zero where that is missing."""
    missing = targets.isnan()
    if options.loss == "cross_entropy":
        chosen = targets == torch.arange(y.shape[-1], device=y.device)
        return torch.where(chosen, -y.log_softmax(-1), 0).sum(-1, keepdim=True)
    error = (y - targets).masked_fill(missing, 0)
    if options.loss == "mse":
        return error.square()
    if options.loss == "huber":
        zeros = torch.zeros_like(error)
        return functional.huber_loss(error, zeros, reduction="none", delta=options.delta)
    if options.loss == "pinball":
        above = error.new_tensor([1 - level for level in options.quantiles])
        return above * error.relu() + error.new_tensor(options.quantiles) * (-error).relu()
    return error.abs()

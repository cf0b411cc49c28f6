"""Dropout and batch norm, as they run in evaluation mode."""

from dataclasses import replace

from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.folding import fold_batch_norm
from tsengine.importers.traced_value import TracedValue


def dropout(x: TracedValue, p: float, train: bool) -> TracedValue:
    if p > 0 and train:
        raise UnsupportedModel("it stays on in evaluation mode: pass training=self.training")
    return replace(x, mode_dependent=x.mode_dependent or p > 0)


def batch_norm(
    x: TracedValue,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> TracedValue:
    if training:
        raise UnsupportedModel("it uses the batch's own statistics, even in evaluation mode")
    y = fold_batch_norm(x, 1, running_mean, running_var.double() + eps, weight, bias)
    return replace(y, mode_dependent=True)

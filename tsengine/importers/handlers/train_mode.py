"""Operations that mean something else in training."""

from dataclasses import replace

from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.folding import rescale
from tsengine.importers.handlers.registry import reads
from tsengine.importers.traced_value import TracedValue


@reads("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: TracedValue, p: float, train: bool) -> TracedValue:
    if p > 0 and train:
        raise UnsupportedModel("it stays on in evaluation mode: pass training=self.training")
    return replace(x, mode_dependent=x.mode_dependent or p > 0)


@reads("batch_norm")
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
    gain = (running_var.double() + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - running_mean * gain
    along_axis_one = (-1, *[1] * (x.index.dim() - 2))
    y = rescale(x, gain.view(along_axis_one), shift.view(along_axis_one))
    return replace(y, mode_dependent=True)

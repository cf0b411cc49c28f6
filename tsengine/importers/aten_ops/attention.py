import math

import torch
from torch import Tensor

from tsengine.importers.aten_ops.arithmetic import add, mul
from tsengine.importers.aten_ops.comparisons import where
from tsengine.importers.aten_ops.normalization import refuse_dropout
from tsengine.importers.aten_ops.products import matmul
from tsengine.importers.aten_ops.reductions import softmax
from tsengine.importers.trace.index import is_index


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    refuse_dropout(dropout_p, train=True)
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = mul(matmul(query, key.mT), query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        scores = add(scores, attn_mask if is_index(attn_mask) else where(attn_mask, 0, -math.inf))
    return matmul(softmax(scores, -1), value)

"""The importer's ops that the drop-in uses: those that also agree with torch at ties, at
infinities and in where a NaN spreads."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from tsengine.importers.aten_ops import HANDLERS, Handlers
from tsengine.importers.aten_ops.arithmetic import activate, add, combine, mul, sub
from tsengine.importers.aten_ops.pooling import max_pool
from tsengine.importers.aten_ops.reductions import INDICES, Extreme, reduce
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.trace.index import is_index, literal
from tsengine.layers.limits import MAX_WIDTH

_ALWAYS = """
    relu tanh sigmoid silu selu leaky_relu gelu elu celu softplus mish glu _prelu_kernel
    add sub rsub mul neg abs sqrt rsqrt reciprocal exp log sin cos addcmul addcdiv detach
    cat stack clone flip repeat index im2col constant_pad_nd replication_pad1d reflection_pad1d
    upsample_nearest1d _upsample_nearest_exact1d copy fill zero where.self gt
    linear matmul mm bmm mv dot addmm baddbmm convolution avg_pool1d avg_pool2d
    rnn_tanh.input rnn_relu.input gru.input lstm.input
    rnn_tanh_cell rnn_relu_cell gru_cell lstm_cell
    sum mean amax amin softmax log_softmax var.correction std.correction var_mean.correction
    std_mean.correction batch_norm instance_norm group_norm layer_norm dropout
"""


def _slope_of_clamp_at_its_limit() -> float:
    hooks = saved_tensors_hooks(Tensor.detach, Tensor.detach)  # this may be inside a checkpoint
    with torch.inference_mode(False), torch.enable_grad(), hooks:
        x = torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=True)
        return float(torch.autograd.grad(x.clamp(min=0), x)[0])


#: As the engine's has. Newer versions of torch give it none.
_CLAMP_HAS_A_GRADIENT_AT_ITS_LIMIT = _slope_of_clamp_at_its_limit() == 1


def _only(name: str, fits: Callable[..., bool]) -> Handlers:
    def handler(*args: Any, **kwargs: Any) -> Any:
        if not fits(*args, **kwargs):
            raise UnsupportedModel("it is not supported with these arguments")
        return HANDLERS[name](*args, **kwargs)

    return {name: handler}


def _are_numbers(x: Tensor, *limits: object, **named: object) -> bool:
    return not any(isinstance(limit, Tensor) for limit in (*limits, *named.values()))


def _clamps_alike(*args: Any, **kwargs: Any) -> bool:
    return _CLAMP_HAS_A_GRADIENT_AT_ITS_LIMIT and _are_numbers(*args, **kwargs)


def _max_along(x: Tensor, dim: int, keepdim: bool = False) -> Extreme:
    """As a pool, which gives the whole gradient to the first of equal values."""
    largest = max_pool(1, x.movedim(dim, -1), [x.shape[dim]])
    return largest.movedim(-1, dim) if keepdim else largest[..., 0], INDICES


def _interpolate(x: Tensor, *options: Any) -> Tensor:
    """As a weighted sum of two neighbours. A NaN shows which those are, even at a weight of 0."""
    if x.shape[-1] > MAX_WIDTH:
        raise UnsupportedModel("it is too long")
    identity = torch.eye(x.shape[-1], dtype=torch.float64, device="cpu")[:, None]
    weights, marks = (
        torch.ops.aten.upsample_linear1d(rows, *options)[:, 0]
        for rows in (identity, identity.masked_fill(identity == 1, math.nan))
    )
    reads = marks.isnan().int()
    left, right = reads.argmax(0), len(reads) - 1 - reads.flip(0).argmax(0)
    share = weights.gather(0, right[None])[0] * (left != right)
    return add(mul(x[..., left], literal(1 - share)), mul(x[..., right], literal(share)))


def _safe_softmax(x: Tensor, dim: int, dtype: object = None) -> Tensor:
    """The two limits matter only to a row of minus infinities, which gives zeros."""
    largest = reduce("max", x, dim, True)
    shift = combine("mask", largest, combine("greater", largest, -math.inf))
    powers = activate("exp", sub(x, shift))
    total = combine("clamp_min", reduce("sum", powers, dim, True), 0.5)
    return mul(powers, activate("reciprocal", total))


def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Any:
    """As arithmetic, which unlike a gather runs in blocks of steps with the ops around it."""
    if is_index(mask) or isinstance(value, Tensor):
        return HANDLERS["masked_fill"](x, mask, value)
    filling = torch.zeros_like(mask, dtype=torch.float64).masked_fill(mask, value)
    return add(combine("mask", x, literal((~mask).double())), literal(filling))


EXACT_OPS: Handlers = {
    **{name: HANDLERS[name] for name in _ALWAYS.split()},
    **_only("div", lambda x, other, rounding_mode=None: rounding_mode is None),
    **_only("pow", lambda x, n: _are_numbers(x, n) and n in (-1, 0.5, 1, 2, 3, 4)),
    **_only("clamp", _clamps_alike),
    **_only("clamp_min", _clamps_alike),
    **_only("clamp_max", _clamps_alike),
    **_only("linalg_vector_norm", lambda x, ord=2, *_, **__: ord == 2),
    **_only("max_pool1d", lambda x, *sizes: len(sizes) < 4 or list(sizes[3]) == [1]),
    **_only("adaptive_avg_pool1d", lambda x, size: x.shape[-1] % size[0] == 0),
    **_only("adaptive_max_pool1d", lambda x, size: size[0] > 1 and x.shape[-1] % size[0] == 0),
    "_safe_softmax": _safe_softmax,
    "masked_fill": _masked_fill,
    "max.dim": _max_along,
    "upsample_linear1d": _interpolate,
}

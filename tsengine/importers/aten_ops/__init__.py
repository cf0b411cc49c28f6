"""The supported ATen ops, each with the handler that turns it into nodes.

A handler takes the op's own arguments, with an index in place of each float or traced tensor, and
returns the indices of its results. It raises `UnsupportedModel` if no layers fit. Views need no
handler, and neither does an op that torch defines by other ops, such as `einsum`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tsengine.importers.aten_ops import (
    activations,
    arithmetic,
    attention,
    comparisons,
    conv,
    movement,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
)
from tsengine.layers import GRU, LSTM, RNN

Handlers = dict[str, Callable[..., Any]]

_FUNCTIONS: Any = (
    *("relu", "tanh", "sigmoid", "silu", "selu"),
    *("sqrt", "reciprocal", "exp", "log", "sin", "cos", "trunc"),
)
_RELU_RNN = partial(RNN, activation="relu")
_RECURRENT: dict[str, Any] = {"rnn_tanh": RNN, "rnn_relu": _RELU_RNN, "gru": GRU, "lstm": LSTM}


def _of_the_same_name(module: object, names: str) -> Handlers:
    return {name: getattr(module, name) for name in names.split()}


_ARITHMETIC: Handlers = {
    **{name: partial(arithmetic.activate, name) for name in _FUNCTIONS},
    **_of_the_same_name(arithmetic, "add sub rsub mul div neg floor remainder"),
    **_of_the_same_name(arithmetic, "addcmul addcdiv lerp detach"),
    **_of_the_same_name(activations, "leaky_relu gelu elu celu softplus log_sigmoid mish glu"),
    **_of_the_same_name(activations, "hardtanh hardsigmoid hardswish threshold softshrink"),
    **_of_the_same_name(activations, "rsqrt log1p expm1 sinh cosh asinh tan"),
    "_to_copy": arithmetic.convert,
    "pow": arithmetic.power,
    "exp2": partial(arithmetic.power, 2),
    "floor_divide": partial(arithmetic.div, rounding_mode="floor"),
    "ceil": lambda x: arithmetic.neg(arithmetic.floor(arithmetic.neg(x))),
    "abs": activations.absolute,
    "_prelu_kernel": activations.prelu,
    "log2": partial(activations.logarithm, 2),
    "log10": partial(activations.logarithm, 10),
}
_COMPARISONS: Handlers = {
    **_of_the_same_name(comparisons, "logical_not logical_and logical_or isnan sign"),
    **_of_the_same_name(comparisons, "masked_fill nan_to_num clamp clamp_max"),
    "gt": comparisons.greater,
    "lt": comparisons.less,
    "ge": comparisons.at_least,
    "le": comparisons.at_most,
    "eq": comparisons.equal,
    "ne": comparisons.unequal,
    "isinf": lambda x: comparisons.equal(activations.absolute(x), math.inf),
    "bitwise_not": comparisons.logical_not,
    "bitwise_and": comparisons.logical_and,
    "bitwise_or": comparisons.logical_or,
    "where.self": comparisons.where,
    "clamp_min": comparisons.clamp,
    "maximum": comparisons.clamp,
    "minimum": comparisons.clamp_max,
}
_MOVEMENT: Handlers = {
    **{name: partial(movement.move, name) for name in movement.MOVES},
    **dict.fromkeys(("fill", "zero", "copy"), movement.fill),
    "index": movement.index,
    "index_put": movement.index_put,
    "constant_pad_nd": movement.constant_pad,
}
_PRODUCTS: Handlers = {
    **_of_the_same_name(products, "linear bilinear embedding cumsum"),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), products.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), products.addmm),
    **{
        f"fft_{name}": partial(products.fourier, getattr(torch.fft, name))
        for name in ("fft", "ifft", "rfft", "irfft")
    },
    "upsample_linear1d": partial(products.resample, "upsample_linear1d", 1),
    **{
        name: partial(products.resample, name, 2)
        for name in ("upsample_bilinear2d", "upsample_bicubic2d", "adaptive_avg_pool2d")
    },
    "scaled_dot_product_attention": attention.scaled_dot_product_attention,
    "convolution": conv.convolution,
    **{f"avg_pool{n}d": partial(pooling.avg_pool, n) for n in (1, 2)},
    **{f"max_pool{n}d": partial(pooling.max_pool, n) for n in (1, 2)},
    **_of_the_same_name(pooling, "adaptive_avg_pool1d adaptive_max_pool1d"),
    **{f"{op}.input": partial(recurrent.rnn, kind) for op, kind in _RECURRENT.items()},
    **{f"{op}.data": recurrent.packed for op in _RECURRENT},
    **{f"{op}_cell": partial(recurrent.cell, kind) for op, kind in _RECURRENT.items()},
}
_REDUCTIONS: Handlers = {
    **_of_the_same_name(reductions, "amin softmax log_softmax logsumexp"),
    "sum": partial(reductions.reduce, "sum"),
    "mean": partial(reductions.reduce, "mean"),
    **dict.fromkeys(("amax", "max."), partial(reductions.reduce, "max")),
    "min.": reductions.amin,
    "max.dim": reductions.max_along,
    "min.dim": reductions.min_along,
    "median.dim": reductions.median,
    "any": reductions.any_of,
    "all": reductions.all_of,
    "var.correction": reductions.var,
    "std.correction": reductions.std,
    "var_mean.correction": partial(reductions.with_mean, reductions.var),
    "std_mean.correction": partial(reductions.with_mean, reductions.std),
    "linalg_vector_norm": reductions.vector_norm,
    **_of_the_same_name(normalization, "batch_norm instance_norm group_norm layer_norm"),
    **{f"{kind}dropout": normalization.dropout for kind in ("", "feature_", "alpha_")},
    "feature_alpha_dropout": normalization.dropout,
    "_weight_norm": normalization.weight_norm,
}
#: By the op's name, which also covers its in-place form, or by "name.overload".
HANDLERS = _ARITHMETIC | _COMPARISONS | _MOVEMENT | _PRODUCTS | _REDUCTIONS

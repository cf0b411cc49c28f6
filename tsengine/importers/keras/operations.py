"""The functions of `keras.ops`, and the operators of a Keras tensor, in torch."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import torch
from torch import Tensor

from tsengine.importers.keras.layers import Handlers

_WITHOUT_OPTIONS: Handlers = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    **dict.fromkeys(("Divide", "TrueDivide"), operator.truediv),
    "Power": operator.pow,
    "Negative": operator.neg,
    "Matmul": operator.matmul,
    **dict.fromkeys(("Abs", "Absolute"), torch.abs),
    **{name: getattr(torch, name.lower()) for name in ("Exp", "Log", "Log1p", "Sqrt", "Square")},
    **{name: getattr(torch, name.lower()) for name in ("Sin", "Cos", "Tanh", "Sigmoid", "Relu")},
}
_REDUCTIONS: Handlers = {
    "Sum": torch.sum,
    "Mean": torch.mean,
    **dict.fromkeys(("Max", "Amax"), torch.amax),
    **dict.fromkeys(("Min", "Amin"), torch.amin),
    "Var": partial(torch.var, correction=0),
    "Std": partial(torch.std, correction=0),
}


def _reduce(function: Callable[..., Tensor], _: object, op: keras.Operation, x: Tensor) -> Tensor:
    return function(x, tuple(range(x.dim())) if op.axis is None else op.axis, keepdim=op.keepdims)


def _get_item(model: object, op: keras.Operation, x: Tensor, key: Any) -> Tensor:
    """torch's slices cannot run backwards, so NumPy picks the positions."""
    positions = torch.arange(x.numel(), device="cpu").view(x.shape).numpy()
    return x.flatten()[torch.from_numpy(positions[key].copy()).to(x.device)]


#: By the name of the class.
OPERATIONS: Handlers = {
    **{name: lambda m, op, *xs, f=f: f(*xs) for name, f in _WITHOUT_OPTIONS.items()},
    **{name: partial(_reduce, function) for name, function in _REDUCTIONS.items()},
    "GetItem": _get_item,
    "Concatenate": lambda m, op, parts: torch.cat(list(parts), op.axis),
    "Stack": lambda m, op, parts: torch.stack(list(parts), op.axis),
    "Reshape": lambda m, op, x: x.reshape(op.newshape),
    "Transpose": lambda m, op, x: x.permute(op.axes or tuple(reversed(range(x.dim())))),
    "ExpandDims": lambda m, op, x: x.unsqueeze(op.axis),
    "Squeeze": lambda m, op, x: x.squeeze() if op.axis is None else x.squeeze(op.axis),
}

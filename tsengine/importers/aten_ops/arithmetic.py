"""Sums and products: with constants, as skip connections, and as `x * sigmoid(x)`."""

from dataclasses import replace

import torch
from torch import Tensor

from tsengine.importers.aten_ops.activations import activate
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.folding import rescale
from tsengine.importers.traced_value import BATCH, TracedValue
from tsengine.layers import Dense, Flatten, LinearSkip, Skip

Constant = Tensor | float
Operand = TracedValue | Tensor | float


def add(x: Operand, other: Operand, alpha: float = 1) -> TracedValue:
    if alpha != 1:
        other = rescale(other, gain=alpha) if isinstance(other, TracedValue) else other * alpha
    if isinstance(x, TracedValue) and isinstance(other, TracedValue):
        return _add_branches(x, other)
    value, constant = _value_and_constant(x, other)
    return rescale(value, shift=constant)


def sub(x: Operand, other: Operand, alpha: float = 1) -> TracedValue:
    return add(x, other, -alpha)


def rsub(x: Operand, other: Operand, alpha: float = 1) -> TracedValue:
    return add(other, x, -alpha)


def mul(x: Operand, other: Operand) -> TracedValue:
    if isinstance(x, TracedValue) and isinstance(other, TracedValue):
        for value, gate in ((x, other), (other, x)):
            if gate.layers == activate("sigmoid", value).layers and gate.index.equal(value.index):
                return activate("silu", value).merge_flags(gate)
    value, constant = _value_and_constant(x, other)
    return rescale(value, gain=constant)


def div(x: TracedValue, other: Constant, rounding_mode: str | None = None) -> TracedValue:
    if rounding_mode is not None:
        raise UnsupportedModel(f"it has rounding_mode={rounding_mode!r}")
    return rescale(x, gain=1 / torch.as_tensor(other, dtype=torch.float64))


def _value_and_constant(a: Operand, b: Operand) -> tuple[TracedValue, Constant]:
    if isinstance(a, TracedValue) and not isinstance(b, TracedValue):
        return a, b
    if isinstance(b, TracedValue) and not isinstance(a, TracedValue):
        return b, a
    raise UnsupportedModel("both of its operands depend on the input")


def _add_branches(a: TracedValue, b: TracedValue) -> TracedValue:
    indices = torch.broadcast_tensors(a.index, b.index)
    a, b = a.reindex(indices[0]), b.reindex(indices[1])
    for skip in (_skip, _linear_skip):
        for forecast, branch in ((a.infer_last(), b), (b.infer_last(), a)):
            whole = forecast.index.flatten().equal(forecast.full_index.flatten())
            if forecast.shape.flat and whole and (y := skip(forecast, branch)):
                return y.merge_flags(a, b)
    raise UnsupportedModel(
        "it joins two branches, but the only supported skip connections add each target's lagged "
        "value, as in `+ x[:, -1]`, or a linear map of the whole window"
    )


def _skip(forecast: TracedValue, branch: TracedValue) -> TracedValue | None:
    if branch.layers:
        return None
    added = branch.index.reshape(BATCH, -1)
    targets = (added % branch.window.width).unique()
    lag = branch.window.steps - int(added[0, 0]) % branch.window.size // branch.window.width
    steps = branch.arange(added.shape[1] // len(targets)) % lag - lag
    channels = tuple(targets.tolist())
    lagged = branch.full_index[:, steps][..., targets].flatten(1)
    if not added.equal(lagged) or forecast.targets not in ((), channels):
        return None
    return replace(forecast.then(Skip(lag)), targets=channels)


def _linear_skip(forecast: TracedValue, branch: TracedValue) -> TracedValue | None:
    match [weighted.layer for weighted in branch.layers]:
        case [Flatten(channels_first=False), Dense(units=units, activation=None)] if (
            units == forecast.shape.width and branch.index.equal(forecast.index)
        ):
            weights = branch.layers[-1].weights
            if "bias" in weights:
                forecast = rescale(forecast, shift=weights["bias"][forecast.index % units])
            return forecast.then(LinearSkip(), weight=weights["weight"])
    return None

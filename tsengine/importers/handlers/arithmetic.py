"""Sums and products: with constants, the skips from the window, and SiLU written out."""

from dataclasses import replace

import torch
from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.folding import rescale
from tsengine.importers.handlers.activations import activate
from tsengine.importers.handlers.registry import reads
from tsengine.importers.traced_value import BATCH, TracedValue, WeightedLayer
from tsengine.layers import Dense, Flatten, LinearSkip, Skip

Constant = Tensor | float


@reads("add", operands=2)
def add(x: TracedValue | Constant, other: TracedValue | Constant, alpha: float = 1) -> TracedValue:
    if alpha != 1:
        other = rescale(other, gain=alpha) if isinstance(other, TracedValue) else other * alpha
    if isinstance(x, TracedValue) and isinstance(other, TracedValue):
        return _join(x, other)
    flow, constant = _flow_and_constant(x, other)
    return rescale(flow, shift=constant)


@reads("sub", operands=2)
def sub(x: TracedValue | Constant, other: TracedValue | Constant, alpha: float = 1) -> TracedValue:
    return add(x, other, -alpha)


@reads("rsub", operands=2)
def rsub(x: TracedValue | Constant, other: TracedValue | Constant, alpha: float = 1) -> TracedValue:
    return add(other, x, -alpha)


@reads("mul", operands=2)
def mul(x: TracedValue | Constant, other: TracedValue | Constant) -> TracedValue:
    if isinstance(x, TracedValue) and isinstance(other, TracedValue):
        for value, gate in ((x, other), (other, x)):
            if gate.layers == activate("sigmoid", value).layers and gate.index.equal(value.index):
                return activate("silu", value).noting(gate)
    flow, constant = _flow_and_constant(x, other)
    return rescale(flow, gain=constant)


@reads("div")
def div(x: TracedValue, other: Constant, rounding_mode: str | None = None) -> TracedValue:
    if rounding_mode is not None:
        raise UnsupportedModel(f"it has rounding_mode={rounding_mode!r}")
    return rescale(x, gain=1 / torch.as_tensor(other, dtype=torch.float64))


@reads("neg")
def neg(x: TracedValue) -> TracedValue:
    return rescale(x, gain=-1.0)


def _flow_and_constant(
    a: TracedValue | Constant, b: TracedValue | Constant
) -> tuple[TracedValue, Constant]:
    if isinstance(a, TracedValue) and not isinstance(b, TracedValue):
        return a, b
    if isinstance(b, TracedValue) and not isinstance(a, TracedValue):
        return b, a
    raise UnsupportedModel("both of its operands depend on the input")


def _join(a: TracedValue, b: TracedValue) -> TracedValue:
    indices = torch.broadcast_tensors(a.index, b.index)
    a, b = a.at(indices[0]), b.at(indices[1])
    for skip in (_skip, _linear_skip):
        for forecast, branch in ((a.newest(), b), (b.newest(), a)):
            whole = forecast.shape.flat and forecast.index.flatten().equal(forecast.grid.flatten())
            if whole and (y := skip(forecast, branch)):
                return y.noting(a, b)
    raise UnsupportedModel(
        "it joins two branches, and all that the engine can add to a forecast is each target's "
        "lagged value, as in `+ x[:, -1]`, or a linear map of the whole window"
    )


def _skip(forecast: TracedValue, branch: TracedValue) -> TracedValue | None:
    if branch.layers:
        return None
    added = branch.index.reshape(BATCH, -1)
    targets = (added % branch.window.width).unique()
    lag = branch.window.steps - int(added[0, 0]) % branch.window.size // branch.window.width
    steps = branch.count(added.shape[1] // len(targets)) % lag - lag
    channels = tuple(targets.tolist())
    if not added.equal(branch.grid[:, steps][..., targets].flatten(1)):
        return None
    if forecast.targets not in ((), channels):
        return None
    return replace(forecast.then(WeightedLayer(Skip(lag))), targets=channels)


def _linear_skip(forecast: TracedValue, branch: TracedValue) -> TracedValue | None:
    match [filled.layer for filled in branch.layers]:
        case [Flatten(channels_first=False), Dense(units=units, activation=None)] if (
            units == forecast.shape.width and branch.index.equal(forecast.index)
        ):
            weights = branch.layers[-1].weights
            if "bias" in weights:
                forecast = rescale(forecast, shift=weights["bias"][forecast.index % units])
            return forecast.then(WeightedLayer(LinearSkip(), {"weight": weights["weight"]}))
    return None

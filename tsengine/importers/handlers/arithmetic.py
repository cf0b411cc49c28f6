"""Sums and products: with constants, the skips from the window, and SiLU written out."""

from dataclasses import replace

import torch
from torch import Tensor

from tsengine.importers.flow import BATCH, Filled, Flow
from tsengine.importers.folding import rescale
from tsengine.importers.handlers.activations import activate
from tsengine.importers.handlers.table import reads
from tsengine.importers.refusal import UnsupportedModel
from tsengine.layers import Dense, Flatten, LinearSkip, Skip

Constant = Tensor | float


@reads("add", operands=2)
def add(x: Flow | Constant, other: Flow | Constant, alpha: float = 1) -> Flow:
    if alpha != 1:
        other = rescale(other, gain=alpha) if isinstance(other, Flow) else other * alpha
    if isinstance(x, Flow) and isinstance(other, Flow):
        return _join(x, other)
    flow, constant = _flow_and_constant(x, other)
    return rescale(flow, shift=constant)


@reads("sub", operands=2)
def sub(x: Flow | Constant, other: Flow | Constant, alpha: float = 1) -> Flow:
    return add(x, other, -alpha)


@reads("rsub", operands=2)
def rsub(x: Flow | Constant, other: Flow | Constant, alpha: float = 1) -> Flow:
    return add(other, x, -alpha)


@reads("mul", operands=2)
def mul(x: Flow | Constant, other: Flow | Constant) -> Flow:
    if isinstance(x, Flow) and isinstance(other, Flow):
        for value, gate in ((x, other), (other, x)):
            if gate.layers == activate("sigmoid", value).layers and gate.index.equal(value.index):
                return activate("silu", value).noting(gate)
    flow, constant = _flow_and_constant(x, other)
    return rescale(flow, gain=constant)


@reads("div")
def div(x: Flow, other: Constant, rounding_mode: str | None = None) -> Flow:
    if rounding_mode is not None:
        raise UnsupportedModel(f"it has rounding_mode={rounding_mode!r}")
    return rescale(x, gain=1 / torch.as_tensor(other, dtype=torch.float64))


@reads("neg")
def neg(x: Flow) -> Flow:
    return rescale(x, gain=-1.0)


def _flow_and_constant(a: Flow | Constant, b: Flow | Constant) -> tuple[Flow, Constant]:
    if isinstance(a, Flow) and not isinstance(b, Flow):
        return a, b
    if isinstance(b, Flow) and not isinstance(a, Flow):
        return b, a
    raise UnsupportedModel("both of its operands depend on the input")


def _join(a: Flow, b: Flow) -> Flow:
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


def _skip(forecast: Flow, branch: Flow) -> Flow | None:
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
    return replace(forecast.then(Filled(Skip(lag))), targets=channels)


def _linear_skip(forecast: Flow, branch: Flow) -> Flow | None:
    match [filled.layer for filled in branch.layers]:
        case [Flatten(channels_first=False), Dense(units=units, activation=None)] if (
            units == forecast.shape.width and branch.index.equal(forecast.index)
        ):
            weights = branch.layers[-1].weights
            if "bias" in weights:
                forecast = rescale(forecast, shift=weights["bias"][forecast.index % units])
            return forecast.then(Filled(LinearSkip(), {"weight": weights["weight"]}))
    return None

"""Activations and their derivatives. tanh and sigmoid reach their limits exactly, and keep NaN."""

from typing import Self

import torch
import triton.language as tl

from tsengine.backends.triton.language import INTERPRETED, Constant, constant, device
from tsengine.layers import Layer
from tsengine.layers.activate import default_slope

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772848, 1.0507009873554804934
ON_NVIDIA = tl.constexpr(not INTERPRETED and torch.version.hip is None)
_LOGISTIC = tl.constexpr(
    "{ .reg .f32 e; ex2.approx.ftz.f32 e, $1; add.f32 e, e, 1.0; rcp.approx.ftz.f32 $0, e; }"
)
_LOG2_E = tl.constexpr(1.4426950408889634)
_SOFTPLUS_LINEAR = tl.constexpr(20)  # from here on, torch's softplus is its input


@device
def divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Rounded as torch rounds it: on a GPU, float32 `/` is approximate."""
    x, y = tl.broadcast(x, y)
    return tl.div_rn(x, y) if x.dtype == tl.float32 else x / y


@device
def _fast_divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """For a `y` of moderate size. One step of Newton's method avoids `divide`'s branch."""
    if x.dtype == tl.float32:
        inverse = 1 / y
        ratio = x * inverse
        ratio = tl.fma(tl.fma(-ratio, y, x), inverse, ratio)
    else:
        ratio = x / y
    return ratio


@device
def sqrt_rn(x: tl.tensor) -> tl.tensor:
    """Rounded as torch rounds it."""
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@device
def sign(x: tl.tensor) -> tl.tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@device
def _split_exp(x: tl.tensor) -> tl.tuple:
    """exp(x) as a factor near 1 and a power of two, for float32 and |x| <= 128. The GPU's own is
    off by |x| / 2 units, so it gets only a remainder."""
    power = tl.floor(x * _LOG2_E + 0.5)
    rest = (x - power * (355 / 512)) - power * (0.6931471805599453 - 355 / 512)
    return tl.exp(rest), power


@device
def _exp_of_negative(x: tl.tensor) -> tl.tensor:
    """exp(-|x|)."""
    x = -tl.abs(x)
    if x.dtype == tl.float32:
        factor, power = _split_exp(tl.maximum(x, -128.0, propagate_nan=tl.PropagateNan.ALL))
        y = factor * tl.exp2(power)
    else:
        y = tl.exp(x)
    return y


@device
def _exp(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float32:
        factor, power = _split_exp(tl.where(tl.abs(x) > 128, 128 * sign(x), x))
        half = tl.floor(0.5 * power)  # the whole power may overflow where the result does not
        y = factor * tl.exp2(half) * tl.exp2(power - half)
    else:
        y = tl.exp(x)
    return y


@device
def sigmoid(x: tl.tensor) -> tl.tensor:
    e = _exp_of_negative(x)
    return _fast_divide(tl.where(x < 0, e, 1.0), 1 + e)


@device
def gate_sigmoid(x: tl.tensor) -> tl.tensor:
    """A quarter of the work, for an `x` that is a sum: it adds no more than that sum's rounding."""
    return _logistic(x, -1.0)


@device
def _logistic(x: tl.tensor, factor: tl.constexpr) -> tl.tensor:
    """1 / (1 + exp(factor * x))."""
    if x.dtype == tl.float64:
        y = 1 / (1 + tl.exp(x * factor))
    elif ON_NVIDIA:  # Triton's own would double the instructions, for subnormals that cannot matter
        y = tl.inline_asm_elementwise(_LOGISTIC, "=r,r", [x * (factor * _LOG2_E)], x.dtype, True, 1)
    else:
        y = 1 / (1 + tl.exp2(x * (factor * _LOG2_E)))
    return y


@device
def tanh(x: tl.tensor) -> tl.tensor:
    """The difference would cancel near zero. There float32 takes a minimax polynomial, and float64
    Lambert's continued fraction."""
    square = x * x
    if x.dtype == tl.float32:
        tail = 0.13313116 + square * (-0.052211802 + square * 0.015612628)
        small = x + x * (square * (-0.33332598 + square * tail))
    else:
        below, above = square + 15 * 13, tl.full(x.shape, 15, x.dtype)
        for odd in tl.static_range(11, 0, -2):
            below, above = odd * below + square * above, below
        small = x * above / below
    return tl.where(square < 0.36, small, 1 - 2 * _logistic(x, 2.0))


@device
def _expm1(x: tl.tensor) -> tl.tensor:
    """exp(x) - 1 for x <= 0, without cancelling near zero."""
    t = tanh(0.5 * x)
    return _fast_divide(2 * t, 1 - t)


@device
def _log1p(x: tl.tensor) -> tl.tensor:
    """log(1 + x) for x in [0, 1]. The ratio makes up for the rounding of the sum."""
    total = 1 + x
    return tl.where(total == 1, x, tl.log(total) * _fast_divide(x, total - 1))


@constant
class Activation(Constant):
    """Any function that `Activate` takes, or None."""

    name: str | None
    slope: float  # the factor below zero of a leaky ReLU, an ELU or a SELU,
    scale: float = 1.0  # and that above

    @classmethod
    def of(cls, layer: Layer) -> Self:
        name = layer.options["activation"]
        if name == "selu":
            return cls("elu", _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE)
        return cls(name, layer.options.get("slope", default_slope(name)))

    @device
    def apply(self, x: tl.tensor) -> tl.tensor:
        if self.name is None:
            y = x
        elif self.name == "relu":
            y = tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)
        elif self.name == "leaky_relu":
            y = tl.where(x > 0, x, x * self.slope)
        elif self.name == "tanh":
            y = tanh(x)
        elif self.name == "sigmoid":
            y = sigmoid(x)
        elif self.name == "gelu" or self.name == "gelu_tanh" or self.name == "silu":
            y = x * self.gate(x)[0]
        elif self.name == "elu":
            y = tl.where(x > 0, x * self.scale, _expm1(x) * self.slope)
        elif self.name == "softplus":
            y = tl.where(x > _SOFTPLUS_LINEAR, x, tl.maximum(x, 0.0) + _log1p(_exp_of_negative(x)))
        else:
            y = self.function(x)
        return y

    @device
    def function(self, x: tl.tensor) -> tl.tensor:
        if self.name == "abs":
            y = tl.abs(x)
        elif self.name == "square":
            y = x * x
        elif self.name == "sqrt":
            y = sqrt_rn(x)
        elif self.name == "reciprocal":
            y = divide(tl.full((), 1, x.dtype), x)
        elif self.name == "exp":
            y = _exp(x)
        elif self.name == "log":
            y = tl.log(x)
        elif self.name == "sin":
            y = tl.sin(x)
        elif self.name == "cos":
            y = tl.cos(x)
        else:
            tl.static_assert(self.name == "trunc")
            y = tl.where(x < 0, tl.ceil(x), tl.floor(x))
        return y

    @device
    def backward(self, x: tl.tensor, dy: tl.tensor) -> tl.tensor:
        """The gradient of its input `x`."""
        if self.name is None:
            dx = dy
        elif self.name == "relu":  # its input is positive where its output is
            dx = self.backward_from_output(x, dy)
        elif self.name == "leaky_relu":
            dx = tl.where(x > 0, dy, dy * self.slope)
        elif self.name == "gelu" or self.name == "gelu_tanh" or self.name == "silu":
            gate, slope = self.gate(x)
            dx = dy * (gate + x * slope)
        elif self.name == "elu":
            dx = tl.where(x > 0, dy * self.scale, dy * self.slope * _exp_of_negative(x))
        elif self.name == "softplus":
            dx = tl.where(x > _SOFTPLUS_LINEAR, dy, dy * sigmoid(x))
        elif self.name == "abs":
            dx = dy * sign(x)
        elif self.name == "square":
            dx = dy * (2 * x)
        elif self.name == "log":
            dx = divide(dy, x)
        elif self.name == "sin":
            dx = dy * tl.cos(x)
        elif self.name == "cos":
            dx = -dy * tl.sin(x)
        elif self.name == "trunc":
            dx = tl.full(dy.shape, 0, dy.dtype)
        else:
            dx = self.backward_from_output(self.apply(x), dy)
        return dx

    @device
    def backward_from_output(self, y: tl.tensor, dy: tl.tensor) -> tl.tensor:
        """The same, for a function whose derivative follows from its output `y`."""
        if self.name == "relu":
            dx = tl.where(y <= 0, 0.0, dy)
        elif self.name == "tanh":
            dx = dy * (1 - y * y)
        elif self.name == "sigmoid":
            dx = dy * y * (1 - y)
        elif self.name == "sqrt":
            dx = divide(dy, 2 * y)
        elif self.name == "reciprocal":
            dx = -dy * (y * y)
        else:
            tl.static_assert(self.name == "exp")
            dx = dy * y
        return dx

    @device
    def gate(self, x: tl.tensor) -> tl.tuple:
        """What SiLU or a GELU multiplies `x` by, and its derivative."""
        if self.name == "gelu":
            gate = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
            slope = 0.3989422804014327 * tl.exp(-0.5 * x * x)
        elif self.name == "gelu_tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 u)
            gate = sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
            slope = gate * (1 - gate) * 1.5957691216057308 * (1 + 3 * 0.044715 * x * x)
        else:
            tl.static_assert(self.name == "silu")
            gate = sigmoid(x)
            slope = gate * (1 - gate)
        return gate, slope

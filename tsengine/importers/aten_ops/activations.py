"""Activations and other functions of one value, where they are not a layer's own."""

import math

from torch import Tensor

from tsengine.importers.aten_ops.arithmetic import activate, add, combine, div, mul, neg, sub
from tsengine.importers.aten_ops.comparisons import clamp, where
from tsengine.layers.activate import LEAKY_RELU_SLOPE

_SOFTPLUS_THRESHOLD = 20  # that of the layer


def leaky_relu(x: Tensor, negative_slope: float = LEAKY_RELU_SLOPE) -> Tensor:
    return activate("leaky_relu", x, negative_slope)


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return add(activate("relu", x), mul(clamp(x, max=0), slope))


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return activate("gelu_tanh" if approximate == "tanh" else "gelu", x)


def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return mul(activate("elu", mul(x, input_scale), alpha * input_scale), scale / input_scale)


def celu(x: Tensor, alpha: float = 1) -> Tensor:
    return mul(activate("elu", div(x, alpha)), alpha)


def softplus(x: Tensor, beta: float = 1, threshold: float = _SOFTPLUS_THRESHOLD) -> Tensor:
    scaled = mul(x, beta)
    if threshold == _SOFTPLUS_THRESHOLD:
        return div(activate("softplus", scaled), beta)
    return where(combine("greater", scaled, threshold), x, div(log_sigmoid(neg(scaled)), -beta))


def log_sigmoid(x: Tensor) -> Tensor:
    low = clamp(x, max=0)  # twice this, less x, is -|x|, with a slope of 1 at zero
    return sub(low, log1p(activate("exp", sub(mul(low, 2), x))))


def mish(x: Tensor) -> Tensor:
    return mul(x, activate("tanh", activate("softplus", x)))


def hardtanh(x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    return clamp(x, min_val, max_val)


def hardsigmoid(x: Tensor) -> Tensor:
    return div(clamp(add(x, 3), 0, 6), 6)


def hardswish(x: Tensor) -> Tensor:
    return mul(x, hardsigmoid(x))


def threshold(x: Tensor, limit: float, value: float) -> Tensor:
    return where(combine("greater", x, limit), x, value)


def softshrink(x: Tensor, lambd: float = 0.5) -> Tensor:
    return sub(x, clamp(x, -lambd, lambd))


def glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = x.chunk(2, dim)
    return mul(values, activate("sigmoid", gates))


def absolute(x: Tensor) -> Tensor:
    if x.is_complex():
        return activate("sqrt", add(activate("square", x.real), activate("square", x.imag)))
    return activate("abs", x)


def rsqrt(x: Tensor) -> Tensor:
    return activate("reciprocal", activate("sqrt", x))


def logarithm(base: float, x: Tensor) -> Tensor:
    return div(activate("log", x), math.log(base))


def log1p(x: Tensor) -> Tensor:
    """The second term puts back what adding 1 has rounded away."""
    total = add(x, 1)
    return add(activate("log", total), div(sub(x, sub(total, 1)), total))


def expm1(x: Tensor) -> Tensor:
    """In a form that keeps its digits near zero."""
    return mul(activate("tanh", mul(x, 0.5)), add(activate("exp", x), 1))


def sinh(x: Tensor) -> Tensor:
    return mul(sub(expm1(x), expm1(neg(x))), 0.5)


def cosh(x: Tensor) -> Tensor:
    return mul(add(activate("exp", x), activate("exp", neg(x))), 0.5)


def asinh(x: Tensor) -> Tensor:
    sign, squared = sub(1, combine("greater", 0, x), alpha=2), activate("square", x)
    excess = div(squared, add(activate("sqrt", add(squared, 1)), 1))
    return mul(log1p(add(mul(x, sign), excess)), sign)


def tan(x: Tensor) -> Tensor:
    return div(activate("sin", x), activate("cos", x))

"""Activations and their derivatives. tanh and sigmoid are within three units in the last place,
reach their limits exactly, and keep NaN."""

import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device
from tsengine.layers.activate import LEAKY_RELU_SLOPE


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
def _exp_of_negative(x: tl.tensor) -> tl.tensor:
    """exp(-|x|). The GPU's float32 one is off by |x| / 2 units, so it gets only a remainder."""
    x = -tl.abs(x)
    if x.dtype == tl.float32:
        x = tl.maximum(x, -128.0, propagate_nan=tl.PropagateNan.ALL)
        power = tl.floor(x * 1.4426950408889634 + 0.5)
        rest = (x - power * (355 / 512)) - power * (0.6931471805599453 - 355 / 512)
        y = tl.exp(rest) * tl.exp2(power)
    else:
        y = tl.exp(x)
    return y


@device
def sigmoid(x: tl.tensor) -> tl.tensor:
    e = _exp_of_negative(x)
    return _fast_divide(tl.where(x < 0, e, 1.0), 1 + e)


@device
def tanh(x: tl.tensor) -> tl.tensor:
    """(1 - e) / (1 + e) would cancel near zero, where Lambert's continued fraction takes over."""
    size, square = tl.abs(x), x * x
    deepest: tl.constexpr = 9 if x.dtype == tl.float32 else 15
    below, above = square + deepest * (deepest - 2), tl.full(x.shape, deepest, x.dtype)
    for odd in tl.static_range(deepest - 4, 0, -2):
        below, above = odd * below + square * above, below
    small, e = size < 0.625, tl.exp(-2 * size)
    y = _fast_divide(tl.where(small, size * above, 1 - e), tl.where(small, below, 1 + e))
    return tl.where(x < 0, -y, y)


@constant
class Activation(Constant):
    name: str | None
    slope: float = LEAKY_RELU_SLOPE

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
        else:
            y = x * self.gate(x)[0]
        return y

    @device
    def backward(self, x: tl.tensor, dy: tl.tensor) -> tl.tensor:
        """The gradient of its input `x`."""
        if self.name is None:
            dx = dy
        elif self.name == "relu":
            dx = tl.where(x <= 0, 0.0, dy)
        elif self.name == "leaky_relu":
            dx = tl.where(x > 0, dy, dy * self.slope)
        elif self.name == "tanh":
            y = tanh(x)
            dx = dy * (1 - y * y)
        elif self.name == "sigmoid":
            y = sigmoid(x)
            dx = dy * y * (1 - y)
        else:
            gate, slope = self.gate(x)
            dx = dy * (gate + x * slope)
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

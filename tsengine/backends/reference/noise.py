"""The definition of a rollout's noise: a counter-based generator of normal values."""

import math

from torch import Tensor

_GOLDEN, _FIRST, _SECOND = (
    value - 2**64 for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_BITS = 23  # with a half added, the most that float32 holds exactly


def _shifted(z: Tensor, by: int) -> Tensor:
    return (z >> by).bitwise_and_((1 << (64 - by)) - 1)  # int64 shifts its sign in


def split(key: Tensor, branch: Tensor | int) -> Tensor:
    """Output `branch` of the SplitMix64 stream that starts at `key`."""
    z = key + ((key.new_full((), branch) if isinstance(branch, int) else branch) + 1) * _GOLDEN
    z.bitwise_xor_(_shifted(z, 30)).mul_(_FIRST)
    z.bitwise_xor_(_shifted(z, 27)).mul_(_SECOND)
    return z.bitwise_xor_(_shifted(z, 31))


def path_key(seed: Tensor, origin: Tensor, path: Tensor) -> Tensor:
    return split(split(split(seed, 0), origin), path)


def normal(key: Tensor, draw: Tensor) -> Tensor:
    """Standard normal float64 values, by the Box-Muller transform."""
    bits = split(key, draw)
    radius = _shifted(bits, 64 - _BITS).double().add_(0.5).mul_(2**-_BITS)
    angle = bits.bitwise_and_(2**_BITS - 1).double().add_(0.5 - 2 ** (_BITS - 1))
    return radius.log_().mul_(-2).sqrt_().mul_(angle.mul_(math.pi * 2**-_BITS).sin_())

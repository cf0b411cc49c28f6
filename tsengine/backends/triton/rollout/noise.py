"""The noise that `reference/noise.py` defines. Keys are uint64."""

import triton.language as tl

from tsengine.backends.triton.activations import sqrt_rn
from tsengine.backends.triton.language import device


@device
def split(key: tl.tensor, branch: tl.tensor) -> tl.tensor:
    z = key.to(tl.uint64) + (tl.cast(branch, tl.uint64) + 1) * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


@device
def path_key(seed: tl.tensor, origin: tl.tensor, path: tl.tensor) -> tl.tensor:
    return split(split(split(seed, 0), origin), path)


@device
def normal(key: tl.tensor, draw: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    bits = split(key, draw)
    radius = ((bits >> 41).to(tl.int32).to(dtype) + 0.5) * (1 / 2**23)
    angle = ((bits & (2**23 - 1)).to(tl.int32).to(dtype) + 0.5) * (1 / 2**23)
    return sqrt_rn(-2 * tl.log(radius)) * tl.sin(3.141592653589793 * (angle - 0.5))

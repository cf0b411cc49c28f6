"""Comparisons, which give 1 or 0, and the ops that choose between values."""

import math
from functools import reduce

import torch
from torch import Tensor

from tsengine.importers.aten_ops.arithmetic import add, combine, mul, sub, valuewise
from tsengine.importers.trace.index import Operand, as_index, is_index
from tsengine.layers import Clamp


def greater(a: Operand, b: Operand) -> Tensor:
    return combine("greater", a, b)


def equal(a: Operand, b: Operand) -> Tensor:
    return combine("equal", a, b)


def less(a: Operand, b: Operand) -> Tensor:
    return greater(b, a)


def at_least(a: Operand, b: Operand) -> Tensor:
    return add(greater(a, b), equal(a, b))


def at_most(a: Operand, b: Operand) -> Tensor:
    return at_least(b, a)


def unequal(a: Operand, b: Operand) -> Tensor:
    return sub(1, equal(a, b))


def logical_not(x: Tensor) -> Tensor:
    return equal(x, 0)


def logical_and(a: Operand, b: Operand) -> Tensor:
    return unequal(mul(a, b), 0)


def logical_or(a: Operand, b: Operand) -> Tensor:
    return logical_not(mul(equal(a, 0), equal(b, 0)))


def isnan(x: Tensor) -> Tensor:
    return unequal(x, x)


def sign(x: Tensor) -> Tensor:
    return sub(greater(x, 0), less(x, 0))


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    if not is_index(condition):
        return torch.where(condition, as_index(a), as_index(b))
    cases = ((a, condition), (b, logical_not(condition)))
    masked = (combine("mask", x, taken) for x, taken in cases if as_index(x).any())
    return reduce(add, masked, torch.zeros_like(condition))


def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, value, x)


def nan_to_num(
    x: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    largest = torch.finfo(torch.float32).max
    for infinity, value in ((math.inf, posinf), (-math.inf, neginf)):
        x = where(
            equal(x, infinity), math.copysign(largest, infinity) if value is None else value, x
        )
    return where(equal(x, x), x, nan or 0)


def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if not (isinstance(min, Tensor) or isinstance(max, Tensor)):
        low, high = (None if limit in (-math.inf, math.inf) else limit for limit in (min, max))
        return valuewise(Clamp(low, high), x)
    x = x if min is None else combine("clamp_min", x, min)
    return x if max is None else combine("clamp_max", x, max)


def clamp_max(x: Tensor, max: Operand) -> Tensor:
    return clamp(x, max=max)

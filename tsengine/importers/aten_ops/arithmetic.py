"""Arithmetic on single values, and on pairs that broadcast."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tsengine.importers.errors import require
from tsengine.importers.graph.nodes import ZERO, Ids, NodeGraph
from tsengine.importers.trace.index import (
    Operand,
    Rows,
    as_index,
    current_graph,
    literal,
    nodes_of,
)
from tsengine.layers import Activate, Add, Detach, Divide, Elementwise, Layer, Multiply, Subtract
from tsengine.layers.activate import Activation, Function
from tsengine.layers.elementwise import Operation

_LAYERS: dict[Operation, Layer] = {
    "add": Add(),
    "subtract": Subtract(),
    "multiply": Multiply(),
    "divide": Divide(),
}


def valuewise(layer: Layer, *operands: Operand) -> Tensor:
    """A layer that treats each value on its own, in the arrangement that copies least."""
    graph = current_graph.get()
    indices: list[Tensor] = torch.broadcast_tensors(*map(as_index, operands))
    if indices[0].numel() == 0:
        return indices[0]
    rows = Rows(indices, indices[0].dim(), ordered=False)

    def arranged(order: Ids, width: int) -> list[Ids]:
        return [_without_repeats(x[order].reshape(-1, width)) for x in rows.operands]

    def copied(arrangement: tuple[Ids, int]) -> int:
        return sum(map(graph.copy_cost, arranged(*arrangement)))

    order, width = min(_arrangements(graph, rows.operands, indices[0].shape), key=copied)
    y = graph.add(layer, (len(rows) // width, width), *arranged(order, width))
    rows.reorder(order)
    return rows.spread(y.ravel())


def _arrangements(
    graph: NodeGraph, operands: list[Ids], shape: torch.Size
) -> Iterator[tuple[Ids, int]]:
    """Orders of the values, each with a width: as the tensor lies, and as each operand does."""
    count, last = len(operands[0]), next((size for size in reversed(shape) if size > 1), 1)
    yield np.arange(count), count if count % last else last
    for lead in operands:
        if all(node.is_held for node in graph.nodes_in(lead)):
            continue
        steps = graph.look_up(lead, lambda node, at: at // node.width)
        widths = set(np.bincount(steps).tolist()) - {0}
        yield np.lexsort((*operands, lead, steps)), widths.pop() if len(widths) == 1 else count


def _without_repeats(ids: Ids) -> Ids:
    ids = ids[:1] if (ids == ids[:1]).all() else ids
    return ids[:, :1] if (ids == ids[:, :1]).all() else ids


def combine(operation: Operation, a: Operand, b: Operand) -> Tensor:
    return valuewise(_LAYERS.get(operation) or Elementwise(operation), a, b)


def activate(function: Activation | Function, x: Operand, slope: float | None = None) -> Tensor:
    return valuewise(Activate(function, slope), x)


def detach(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.complex(detach(x.real), detach(x.imag))
    has_gradient = any(node.reads_input or node.trainable for node in nodes_of(as_index(x)))
    return valuewise(Detach(), x) if has_gradient else x


def add(x: Operand, other: Operand, alpha: float = 1) -> Tensor:
    a, b = _broadcast(x, mul(other, alpha))
    if a.is_complex():
        return torch.complex(add(a.real, b.real), add(a.imag, b.imag))
    return a if _is_zero(b) else b if _is_zero(a) else combine("add", a, b)


def sub(x: Operand, other: Operand, alpha: float = 1) -> Tensor:
    a, b = _broadcast(x, mul(other, alpha))
    if a.is_complex():
        return torch.complex(sub(a.real, b.real), sub(a.imag, b.imag))
    return a if _is_zero(b) else combine("subtract", a, b)


def rsub(x: Operand, other: Operand, alpha: float = 1) -> Tensor:
    return sub(other, x, alpha)


def mul(x: Operand, other: Operand) -> Tensor:
    a, b = _broadcast(x, other)
    if a.is_complex():
        if _is_zero(b.imag):
            return torch.complex(mul(a.real, b.real), mul(a.imag, b.real))
        real = sub(mul(a.real, b.real), mul(a.imag, b.imag))
        return torch.complex(real, add(mul(a.real, b.imag), mul(a.imag, b.real)))
    return a if _is_one(b) else b if _is_one(a) else combine("multiply", a, b)


def div(x: Operand, other: Operand, rounding_mode: str | None = None) -> Tensor:
    a, b = _broadcast(x, other)
    if a.is_complex() and _is_zero(b.imag):
        return torch.complex(div(a.real, b.real), div(a.imag, b.real))
    y = a if _is_one(b) else combine("divide", a, b)
    if rounding_mode is None:
        return y
    return floor(y) if rounding_mode == "floor" else activate("trunc", y)


def neg(x: Operand) -> Tensor:
    return mul(x, -1)


def floor(x: Tensor) -> Tensor:
    whole = activate("trunc", x)
    return sub(whole, combine("greater", whole, x))


def remainder(x: Operand, other: Operand) -> Tensor:
    return sub(x, mul(div(x, other, "floor"), other))


def power(x: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, Tensor) or exponent * 2 != round(exponent * 2):
        return activate("exp", mul(activate("log", x), exponent))
    if exponent < 0:
        return activate("reciprocal", power(x, -exponent))
    if exponent % 1:
        return mul(power(x, math.floor(exponent)), activate("sqrt", x))
    if exponent < 2:
        return as_index(x) if exponent else literal(1).expand(as_index(x).shape)
    squared = activate("square", power(x, exponent // 2))
    return mul(squared, x) if exponent % 2 else squared


def addcmul(x: Tensor, a: Tensor, b: Tensor, value: float = 1) -> Tensor:
    return add(x, mul(a, b), value)


def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: float = 1) -> Tensor:
    return add(x, div(a, b), value)


def lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    return add(start, mul(sub(end, start), weight))


def scale_and_shift(x: Tensor, gain: Tensor | None, shift: Tensor | None) -> Tensor:
    x = x if gain is None else mul(x, gain)
    return x if shift is None else add(x, shift)


def convert(x: Tensor, dtype: torch.dtype | None = None, **placement: object) -> Tensor:
    """`Tensor.to`. A network has one dtype, in which it also holds integers and truth values."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        require(complex=(x.is_complex() and dtype is not None and not dtype.is_complex, False))
        return x
    return sub(1, combine("equal", x, 0)) if dtype == torch.bool else activate("trunc", x)


def _broadcast(a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    """If either is complex, both are."""
    x, y = as_index(a), as_index(b)
    dtype = torch.promote_types(x.dtype, y.dtype)
    x, y = torch.broadcast_tensors(x.to(dtype), y.to(dtype))
    return x, y


def _is_zero(x: Tensor) -> bool:
    return bool((x == ZERO).all())


def _is_one(x: Tensor) -> bool:
    return bool((x == literal(1)).all())

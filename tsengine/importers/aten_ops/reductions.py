"""Sums, means, extremes and spreads along axes, and softmax."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from tsengine.importers.aten_ops.activations import absolute
from tsengine.importers.aten_ops.arithmetic import activate, add, mul, neg, power, sub
from tsengine.importers.aten_ops.comparisons import (
    at_least,
    equal,
    greater,
    logical_not,
    unequal,
    where,
)
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.graph.nodes import Ids, NodeGraph
from tsengine.importers.trace.index import Rows, current_graph
from tsengine.layers import Layer, MaxPool, Mean, Reduce, Softmax
from tsengine.layers.limits import MAX_WINDOW
from tsengine.layers.reductions import Reduction

Dims = int | Sequence[int] | None
Extreme = tuple[Tensor, UnsupportedModel]

INDICES = UnsupportedModel("it reads the indices of a maximum or a median, which no layer outputs")


def reduce(
    operation: Reduction,
    x: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
    along_time: Layer | None = None,
) -> Tensor:
    if x.is_complex() and operation in ("sum", "mean"):
        return torch.complex(*(reduce(operation, part, dim, keepdim) for part in (x.real, x.imag)))
    dims = _dims(x, dim)
    terms = x.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))
    if terms.shape[-1] == 1 and operation in ("sum", "mean", "max"):
        y = terms[..., 0]
    else:
        graph, rows = current_graph.get(), Rows([terms.sort().values], terms.dim() - 1)
        (ids,) = rows.operands
        if _lies_along_time(graph, ids):
            layer = along_time or (Mean() if operation == "mean" else Reduce(operation))
            y = rows.spread(graph.add(layer, (1, len(ids)), ids.T).ravel())
        else:
            y = rows.spread(graph.add(Reduce(operation, "width"), (len(ids), 1), ids).ravel())
    return (
        y.view([1 if axis in dims else size for axis, size in enumerate(x.shape)]) if keepdim else y
    )


def _dims(x: Tensor, dim: Dims) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.dim())
    return sorted(axis % x.dim() for axis in dims)


def _lies_along_time(graph: NodeGraph, ids: Ids) -> bool:
    """Whether the values of the first row are one column of a node's steps."""
    node, *others = graph.nodes_in(ids[0])
    return not others and ids.shape[1] > 1 and not (np.diff(ids[0]) % node.width).any()


def amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return neg(reduce("max", neg(x), dim, keepdim))


def max_along(x: Tensor, dim: int, keepdim: bool = False) -> Extreme:
    """Along time, one of several equal maxima gets all of the gradient, as in torch."""
    pool = MaxPool(x.shape[dim]) if x.shape[dim] <= MAX_WINDOW else None
    return reduce("max", x, dim, keepdim, along_time=pool), INDICES


def min_along(x: Tensor, dim: int, keepdim: bool = False) -> Extreme:
    return neg(max_along(neg(x), dim, keepdim)[0]), INDICES


def median(x: Tensor, dim: int, keepdim: bool = False) -> Extreme:
    """The value with the middle rank, from a comparison of all pairs. Ties go by position."""
    rows, size = x.movedim(dim, -1), x.shape[dim]
    a, b, earlier = rows[..., None], rows[..., None, :], torch.from_numpy(np.tri(size, k=-1) > 0)
    ranks = reduce("sum", where(earlier, at_least(a, b), greater(a, b)), -1)
    y = reduce("sum", mul(rows, equal(ranks, (size - 1) // 2)), -1)
    return y.unsqueeze(dim) if keepdim else y, INDICES


def any_of(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return reduce("max", unequal(x, 0), dim, keepdim)


def all_of(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return logical_not(reduce("max", logical_not(x), dim, keepdim))


def var(
    x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    count = math.prod(x.shape[axis] for axis in _dims(x, dim))
    freedom = count - (1 if correction is None else correction)
    squares = reduce("mean_square", sub(x, reduce("mean", x, dim, True)), dim, keepdim)
    return mul(squares, count / freedom if freedom > 0 else math.inf)


def std(
    x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    return _root(var(x, dim, correction, keepdim))


def with_mean(
    spread: Callable[..., Tensor],
    x: Tensor,
    dim: Dims = None,
    correction: float | None = None,
    keepdim: bool = False,
) -> tuple[Tensor, Tensor]:
    return spread(x, dim, correction, keepdim), reduce("mean", x, dim, keepdim)


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    if ord == math.inf:
        return reduce("max", absolute(x), dim, keepdim)
    if ord <= 0:
        raise UnsupportedModel(f"it has {ord=}, which must be positive")
    if ord == 2 and not x.is_complex():
        return _root(reduce("sum", activate("square", x), dim, keepdim))
    return power(reduce("sum", power(absolute(x), ord), dim, keepdim), 1 / ord)


def _root(x: Tensor) -> Tensor:
    """At zero, torch gives a norm and a deviation no gradient, where `sqrt` has an infinite one.
    So does a ReLU."""
    return activate("sqrt", activate("relu", x))


def softmax(x: Tensor, dim: int, dtype: object = None) -> Tensor:
    graph, rows = current_graph.get(), Rows([x.movedim(dim, -1)], x.dim() - 1)
    (ids,) = rows.operands
    if _lies_along_time(graph, ids):
        y = graph.add(Softmax("time"), (ids.shape[1], len(ids)), ids.T).T
    else:
        y = graph.add(Softmax(), (len(ids), ids.shape[1]), ids)
    return rows.spread(y).movedim(-1, dim)


def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    largest = reduce("max", x, dim, True)
    total = reduce("sum", activate("exp", sub(x, largest)), dim, True)
    y = add(activate("log", total), largest)
    return y if keepdim else y.squeeze(tuple(_dims(x, dim)))


def log_softmax(x: Tensor, dim: int, dtype: object = None) -> Tensor:
    return sub(x, logsumexp(x, dim, True))

"""Matrix products, look-ups, and fixed linear maps."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tsengine.importers.aten_ops.arithmetic import add, mul, scale_and_shift, sub
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.trace.index import (
    Rows,
    as_blocks,
    compact,
    current_graph,
    decode,
    distinct_rows,
    is_index,
    literal,
    nodes_of,
    reads_input,
)
from tsengine.layers import Dense, Embedding, MatMul
from tsengine.layers.limits import MAX_WIDTH

#: Up to this many groups with their own weights get a layer each. More share one `MatMul`.
MOST_GROUPS = 16


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_plain = weight.dim() == 2 and (bias is None or bias.shape == weight.shape[:1])
    if is_plain and not x.is_complex() and (y := _dense(x, weight, bias)) is not None:
        return y
    return scale_and_shift(matmul(x, weight.t()), None, bias)


def _dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if (blocks := as_blocks(weight=weight, bias=bias)) is None:
        return None
    rows, layer = Rows([x], x.dim() - 1), Dense(len(weight), bias=bias is not None)
    y = current_graph.get().add(layer, (len(rows), len(weight)), *rows.operands, **blocks)
    return rows.spread(y)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dim() == 1:
        return matmul(a[None], b).squeeze(-2 if b.dim() > 1 else -1)
    if b.dim() == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.is_complex():
        real = sub(matmul(a.real, b.real), matmul(a.imag, b.imag))
        return torch.complex(real, add(matmul(a.real, b.imag), matmul(a.imag, b.real)))
    if reads_input(b) and not reads_input(a):
        return matmul(b.mT, a.mT).mT
    leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = a.expand(*leading, -1, -1), b.expand(*leading, -1, -1)
    if not reads_input(b):
        return _by_weights(a, b)
    return _product(Rows([a, b], len(leading), ordered=False))


def _product(rows: Rows) -> Tensor:
    a, b = (x.reshape(-1, x.shape[-1]) for x in rows.operands)
    y = current_graph.get().add(MatMul(len(rows)), (len(a), b.shape[1]), a, b)
    return rows.spread(y.reshape(len(rows), -1, b.shape[1]))


def _by_weights(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, where `b` has one matrix for all, or one for each of several groups."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    kept = compact(b).expand(*[-1] * (b.dim() - 2), k, n)
    first, numbers = distinct_rows(decode(kept.reshape(-1, k * n))[0])
    matrices = kept.reshape(-1, k, n)[first]
    groups = torch.from_numpy(numbers).view(kept.shape[:-2]).expand(a.shape[:-2])
    parts = [a[groups == group].reshape(-1, k) for group in range(len(matrices))]
    y = a.new_empty(*a.shape[:-1], n)
    for group, product in enumerate(_group_products(parts, matrices)):
        y[groups == group] = product.view(-1, m, n)
    return y


def _group_products(parts: list[Tensor], matrices: Tensor) -> list[Tensor]:
    """A matrix that is computed from parameters stays so, and they keep their gradients."""
    is_computed = any(node.trainable and node.layer for node in nodes_of(matrices))
    uneven = len({len(part) for part in parts}) > 1
    if not is_computed and (len(parts) <= MOST_GROUPS or uneven):
        products = [_dense(part, matrix.T) for part, matrix in zip(parts, matrices, strict=True)]
        if len(dense := [y for y in products if y is not None]) == len(parts):
            return dense
    if uneven:
        return [_group_products([x], w[None])[0] for x, w in zip(parts, matrices, strict=True)]
    rows, (groups, k, n) = Rows([torch.stack(parts, 1)], 1), matrices.shape
    a, b = rows.operands[0].swapaxes(0, 1).reshape(-1, k), decode(matrices)[0].reshape(-1, n)
    y = current_graph.get().add(MatMul(groups), (len(a), n), a, b)
    return list(rows.spread(y.reshape(groups, -1, n).swapaxes(0, 1)).transpose(0, 1).contiguous())


def addmm(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return add(mul(matmul(a, b), alpha), mul(x, beta) if beta else 0)


def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return linear(mul(a[..., None], b[..., None, :]).flatten(-2), weight.flatten(1), bias)


def embedding(weight: Tensor, classes: Tensor, padding_idx: int = -1, *options: bool) -> Tensor:
    if not is_index(classes):
        return weight[classes]
    blocks = as_blocks(weight=weight.T)
    if blocks is None or (padding_idx >= 0 and blocks["weight"].trainable):
        raise UnsupportedModel(
            "its table must be used nowhere else, and be frozen if it has a padding_idx"
        )
    rows, layer = Rows([classes[..., None]], classes.dim()), Embedding(*weight.shape)
    y = current_graph.get().add(layer, (len(rows), layer.units), *rows.operands, **blocks)
    return rows.spread(y)


def fixed_map(function: Callable[[Tensor], Tensor], x: Tensor, axes: int = 1) -> Tensor:
    """A linear `function` of the last `axes` of a batch, as a frozen `Dense`. Its matrix is what
    the function makes of an identity matrix."""
    real, shape = _parts(x), _parts(x).shape[x.dim() - axes :]
    if (size := math.prod(shape)) > MAX_WIDTH:
        raise UnsupportedModel(f"it runs over {size:,} values, and the limit is {MAX_WIDTH:,}")
    identity = torch.from_numpy(np.eye(size)).view(size, *shape)
    images = function(torch.view_as_complex(identity) if x.is_complex() else identity)
    y = linear(real.flatten(x.dim() - axes), literal(_parts(images).flatten(1).T))
    y = y.unflatten(-1, _parts(images).shape[1:])
    return torch.view_as_complex(y) if images.is_complex() else y


def along(
    function: Callable[[Tensor], Tensor], x: Tensor, dims: list[int] | tuple[int, ...]
) -> Tensor:
    """As `fixed_map`, on these axes of `x`."""
    ends = list(range(-len(dims), 0))
    return fixed_map(function, x.movedim(list(dims), ends), len(dims)).movedim(ends, list(dims))


def cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return along(lambda rows: rows.cumsum(-1), x, [dim])


def fourier(
    transform: Callable[..., Tensor],
    x: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
) -> Tensor:
    return along(lambda rows: transform(rows, n, norm=norm), x, [dim])


def resample(name: str, axes: int, x: Tensor, *options: object) -> Tensor:
    """Interpolation, and pools of uneven size."""
    op = getattr(torch.ops.aten, name)
    return fixed_map(lambda rows: op(rows[:, None], *options)[:, 0], x, axes)


def _parts(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x

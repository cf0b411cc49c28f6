"""Normalisation and dropout, as they run in evaluation mode."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from tsengine.importers.aten_ops.activations import rsqrt
from tsengine.importers.aten_ops.arithmetic import activate, add, div, mul, scale_and_shift, sub
from tsengine.importers.aten_ops.reductions import reduce, vector_norm
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.graph.nodes import parameters_of, tensors_of
from tsengine.importers.trace.index import Rows, as_blocks, current_graph, decode, encode, nodes_of
from tsengine.layers import LayerNorm


def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    refuse_dropout(p, train)
    return x


def refuse_dropout(p: float, train: bool) -> None:
    if p > 0 and train:
        raise UnsupportedModel(
            "its dropout stays on in evaluation mode: pass training=self.training"
        )


def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    if training:
        raise UnsupportedModel("it uses the batch's own statistics, even in evaluation mode")
    gain = div(1 if weight is None else weight, activate("sqrt", add(running_var, eps)))
    return _by_channel(x, gain, sub(0 if bias is None else bias, mul(running_mean, gain)))


def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    if use_input_stats:
        return group_norm(x, x.shape[1], weight, bias, eps)
    return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps, False)


def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    grouped = x.reshape(len(x), groups, -1)
    centered = sub(grouped, reduce("mean", grouped, -1, True))
    y = mul(centered, rsqrt(add(reduce("mean_square", centered, -1, True), eps)))
    return _by_channel(y.reshape(x.shape), weight, bias)


def _by_channel(x: Tensor, gain: Tensor | None, shift: Tensor | None) -> Tensor:
    return scale_and_shift(x.movedim(1, -1), gain, shift).movedim(-1, 1)


def layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    gain, shift = (None if term is None else term.flatten() for term in (weight, bias))
    if (blocks := as_blocks(weight=gain, bias=shift)) is None:
        return scale_and_shift(layer_norm(x, shape, eps=eps), weight, bias)
    rows = Rows([x.flatten(-len(shape))], x.dim() - len(shape))
    (ids,), layer = rows.operands, LayerNorm(eps, weight is not None, bias is not None)
    y = current_graph.get().add(layer, (len(ids), ids.shape[1]), ids, **blocks)
    return rows.spread(y).view(x.shape)


def weight_norm(direction: Tensor, magnitude: Tensor, dim: int = 0) -> Tensor:
    """The normalised weight stands in for its direction, from which `copy_to` recovers both."""
    graph, nodes = current_graph.get(), nodes_of(direction, magnitude)
    dims = [axis for axis in range(direction.dim()) if dim == -1 or axis != dim % direction.dim()]
    (v, _), (g, _) = decode(direction), decode(magnitude)
    whole = graph.is_whole(v.reshape(1, -1)) and graph.is_whole(g.reshape(1, -1))
    names = [node.name for x in (direction, magnitude) for node in nodes_of(x) if node.name]
    alike = len({node.trainable for node in nodes}) == 1
    if not (whole and alike and dims and len(names) == 2) or parameters_of(nodes) & graph.shared:
        return mul(direction, div(magnitude, vector_norm(direction, 2, dims, True)))
    if (key := (*names, dim)) not in graph.known:
        values = graph.values_of(v)
        values *= graph.values_of(g) / np.sqrt(np.square(values).sum(tuple(dims), keepdims=True))
        graph.weight_norms[names[0]] = names[1], dims
        graph.known[key] = graph.hold(
            values,
            name=names[0],
            trainable=nodes[0].trainable,
            parameters=parameters_of(nodes),
            tensors=tensors_of(nodes),
        )
    return encode(graph.known[key].ids).view(direction.shape)

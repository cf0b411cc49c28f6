"""Writes torch's attention functions out as the ops that they consist of, which can be fused."""

import math
import operator
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tsengine.backends.torch_private import softmax_or_zeros
from tsengine.nn.compiler.fx_graphs import Function, call, replace_uses


def safe_softmax(scores: Tensor) -> Any:
    """A plain function, whose name a graph can show."""
    return softmax_or_zeros(scores, -1)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """None without dropout: torch then has a kernel of its own, which hides some NaNs."""
    if enable_gqa or dropout_p == 0:
        return None
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = (query * scale).matmul(key.transpose(-2, -1))
    if is_causal:
        attn_mask = scores.new_full(scores.shape[-2:], -math.inf).triu(1)
    elif attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = scores.new_full(attn_mask.shape, -math.inf).masked_fill(attn_mask, 0)
    scores = scores if attn_mask is None else scores + attn_mask
    weights = torch.overrides.handle_torch_function(safe_softmax, (scores,), scores)
    return functional.dropout(weights, dropout_p).matmul(value)


def _entered(function: Any) -> Function:
    """One of torch's Python functions, of which a mode then sees the body and not the call."""
    scope = function.__globals__ | {"has_torch_function": lambda tensors: False}
    return FunctionType(function.__code__, scope, argdefs=function.__defaults__)


_BODIES: dict[Any, Function] = {
    functional.scaled_dot_product_attention: _attend,
    functional.multi_head_attention_forward: _entered(functional.multi_head_attention_forward),
}


def write_out(node: Node, values: Mapping[Node, Any]) -> list[Node]:
    """Returns the nodes that have replaced this one, if any. On these values they give the same
    results in the same layout, and draw the same random numbers."""
    tensors = {x: values[x] for x in node.all_input_nodes if isinstance(values[x], Tensor)}
    if not all(x.is_cpu for x in tensors.values()) or node.target not in _BODIES:
        return []
    with torch.random.fork_rng([]):
        expected, state = call(node, values), torch.get_rng_state()
    graph, is_tuple = node.graph, isinstance(expected, tuple)
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
    calls = _Calls(graph, tensors)
    with torch.random.fork_rng([]):
        with graph.inserting_before(node), calls:
            got: Any = _BODIES[node.target](*args, **kwargs)
            got = got if got is None or is_tuple else _laid_out(got, expected)
        is_same = got is not None and state.equal(torch.get_rng_state())
    if not (is_same and all(map(_agree, *((x if is_tuple else [x]) for x in (got, expected))))):
        for made in reversed(calls.made):
            graph.erase_node(made)
        return []
    results = {x: got[x.args[1]] for x in node.users if x.target is operator.getitem and is_tuple}
    for old, result in (results | {node: got}).items():
        replace_uses(old, calls.nodes_for(result), list(old.users))
        graph.erase_node(old)
    return calls.made


def _laid_out(x: Tensor, like: Tensor) -> Tensor:
    order = sorted(range(x.dim()), key=lambda axis: -like.stride()[axis])
    return x.permute(order).contiguous().permute([*map(order.index, range(x.dim()))])


def _agree(ours: Tensor | None, theirs: Tensor | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    strides = zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
    alike = all(size == 1 or one == other for size, one, other in strides)
    return alike and ours.allclose(theirs, rtol=1e-3, atol=1e-3, equal_nan=True)


def _target(function: Function) -> Any:
    """As Dynamo would write it."""
    if (name := function.__name__) == "__getitem__":
        return operator.getitem
    return name if getattr(Tensor, name, None) is function else function


class _Calls(TorchFunctionMode):
    """Adds a node to the graph for each call that gives tensors."""

    def __init__(self, graph: Graph, tensors: Mapping[Node, Tensor]) -> None:
        self.made: list[Node] = []
        self._graph, self._nodes = graph, {x: node for node, x in tensors.items()}

    def nodes_for(self, values: Any) -> Any:
        return map_aggregate(values, lambda x: self._nodes[x] if isinstance(x, Tensor) else x)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        parts = result if isinstance(result, tuple) else (result,)
        if parts and isinstance(parts[0], Tensor):
            node = self._add(_target(function), args, kwargs)
            picks = (self._add(operator.getitem, (node, n)) for n in range(len(parts)))
            self._nodes.update(zip(parts, picks if parts is result else [node], strict=True))
        return result

    def _add(self, target: Any, args: Any, kwargs: Any = None) -> Node:
        op = "call_method" if isinstance(target, str) else "call_function"
        self.made.append(self._graph.create_node(op, target, *self.nodes_for((args, kwargs or {}))))
        return self.made[-1]

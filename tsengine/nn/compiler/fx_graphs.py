"""Calling, naming and cutting out the nodes of an FX graph."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import nn
from torch.fx import Graph, GraphModule, Node, map_arg

Function = Callable[..., Any]


def name_of(node: Node) -> str:
    """The op's name, the same for a function, a method and an operator."""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return name.partition(".")[0]  # without an overload


def call(node: Node, values: Mapping[Node, Any]) -> Any:
    args: Any
    kwargs: Any
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


def replace_uses(node: Node, value: Any, users: list[Node]) -> None:
    for user in users:
        user.args = map_arg(user.args, lambda x: value if x is node else x)
        user.kwargs = map_arg(user.kwargs, lambda x: value if x is node else x)


def inputs_of(nodes: Sequence[Node]) -> list[Node]:
    """What these nodes read from others, in the order of first use."""
    inside = set(nodes)
    return list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside))


def outputs_of(nodes: Sequence[Node]) -> list[Node]:
    inside = set(nodes)
    return [node for node in nodes if not inside.issuperset(node.users)]


class Builder:
    """A new graph of copies. Copying a node first copies whatever it reads that has no copy yet."""

    def __init__(self, inputs: Iterable[Node]) -> None:
        self.graph = Graph()
        self.copies = {x: self.graph.placeholder(f"input_{n}") for n, x in enumerate(inputs)}

    def copy(self, node: Node) -> Node:
        if node not in self.copies:
            self.copies[node] = self.graph.node_copy(node, self.copy)
            self.copies[node].meta, self.copies[node].type = {}, None
        return self.copies[node]

    def add_call(self, function: Function, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        """`function` takes the values of `inputs`, and returns those of `outputs` in a sequence."""
        results = self.graph.call_function(function, tuple(map(self.copy, inputs)))
        for position, node in enumerate(outputs):
            self.copies[node] = self.graph.call_function(operator.getitem, (results, position))

    def finish(self, outputs: Any, root: nn.Module | None = None) -> GraphModule:
        """`root` has the attributes that the graph reads."""
        self.graph.output(map_arg(outputs, self.copy))
        return GraphModule(nn.Module() if root is None else root, self.graph)


def extract(nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]) -> GraphModule:
    builder = Builder(inputs)
    for node in nodes:
        builder.copy(node)
    return builder.finish(tuple(outputs))

"""Runs a graph of torch's ops on copies of real inputs, and notes what each op does.

The result is a graph for just these sizes: arithmetic on sizes is folded to constants, an op that
returns its input is gone, and a write in place that nothing else can see is an ordinary op.
"""

import inspect
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from types import FunctionType
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.fx import Graph, Node, map_arg

from tsengine.backends.torch_private import tree_leaves
from tsengine.nn.compiler.attention import write_out
from tsengine.nn.compiler.fx_graphs import call, name_of, replace_uses
from tsengine.nn.compiler.masks import Mask, fill_where_positive
from tsengine.nn.compiler.modules import KernelCall
from tsengine.nn.compiler.value import Value

_IN_PLACE_OPERATORS = {
    getattr(operator, f"i{name}"): getattr(operator, name)
    for name in ("add", "sub", "mul", "truediv")
}
_IN_PLACE_METHODS = {
    *("add_", "sub_", "mul_", "div_", "relu_", "tanh_", "sigmoid_", "exp_", "clamp_"),
    "masked_fill_",
}
_FILLED = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_DRAW_FOR_SOME_VALUES = {"rrelu", "rrelu_", "poisson", "binomial"}
#: Both update running statistics without counting that as a new version.
_NORMS = {"batch_norm": "training", "instance_norm": "use_input_stats"}


def private_copy(x: Any) -> Any:
    """With the same strides and `requires_grad`, and no leaf, so that an op may write to it."""
    if not isinstance(x, Tensor):
        return x
    extent = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    memory = x.detach().as_strided((extent if x.numel() else 0,), (1,)).clone()
    return memory.requires_grad_(x.requires_grad).clone().as_strided(x.shape, x.stride())


class Recording:
    """It draws random numbers, so the caller restores the generators."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self.graph = Graph()
        self.graph.output(self.graph.graph_copy(graph, {}))
        self.inputs = [node for node in self.graph.nodes if node.op == "placeholder"]
        self.values: dict[Node, Value] = {}  # of the nodes that give one tensor
        self.owners: dict[Node, Node] = {}  # for each of those, the first node with its memory
        self.writes: dict[Node, set[Node]] = {}  # the owners of what a node writes to
        self.random: set[Node] = set()
        self.constants: dict[Node, Any] = {}  # what depends on nothing but the sizes
        self.kernel_calls: set[Node] = set()  # those that a module's own kernel answers
        self.has_written_out = False  # an op as several, which may be slower in torch
        self._live = dict(zip(self.inputs, map(private_copy, inputs), strict=True))
        self._devices = {x.device for x in inputs if isinstance(x, Tensor) and x.is_cuda}
        self._done: set[Node] = set()
        self._memory: WeakKeyDictionary[UntypedStorage, Node] = WeakKeyDictionary()

        for node in self.graph.nodes:
            if node.op != "output":
                self._record_parts(node)
        for node in reversed(self.nodes):
            if not (node.users or node in self.writes or node in self.random):
                self.graph.erase_node(node)
        self._keep_true_constants()
        self._live.clear()

    @property
    def nodes(self) -> list[Node]:
        return [node for node in self.graph.nodes if node.op not in ("placeholder", "output")]

    def is_view(self, node: Node) -> bool:
        return self.owners.get(node, node) is not node

    @cached_property
    def differentiated(self) -> set[Node]:
        """The nodes that a gradient can reach from the results, and pass on to an input."""
        found, wanted = set(), {x for node in self.writes for x in node.all_input_nodes}
        for node in reversed(self.graph.nodes):
            needs_one = node not in self.values or self.values[node].requires_grad
            if node.op == "output" or (needs_one and node in wanted):
                found.add(node)
                wanted.update(node.all_input_nodes)
        return found

    def values_at(self, wanted: set[Node], inputs: Sequence[Any]) -> dict[Node, Tensor]:
        """Runs the graph again, for copies of what these nodes give."""
        live, found = dict(zip(self.inputs, map(private_copy, inputs), strict=True)), {}
        last_readers = {x: node for node in self.nodes for x in node.all_input_nodes}
        for node in (*self.inputs, *self.nodes):
            if node not in live:
                live[node] = call(node, live)
            if node in wanted:
                found[node] = private_copy(live[node]).detach()
            for x in node.all_input_nodes:
                if last_readers[x] is node:
                    del live[x]
        return found

    def _record_parts(self, node: Node) -> None:
        if parts := write_out(node, self._live):
            self.has_written_out = True
            for part in parts:
                self._record_parts(part)
        else:
            self._record(node)

    def _record(self, node: Node) -> None:
        read = node.all_input_nodes
        if node.op != "placeholder":
            self._make_functional(node)
            self._run(node)
        result = self._live[node]
        self._done.add(node)
        same = next((x for x in read if self._live[x] is result), None)
        if node in self.writes:
            self._note(node, result)
        elif not any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            replace_uses(node, result, list(node.users))
        elif same is not None:
            replace_uses(node, same, list(node.users))
        else:
            self._note(node, result)
            self._simplify(node, result)
        for x in read:
            if self._done.issuperset(x.users):
                del self._live[x]

    def _run(self, node: Node) -> None:
        tensors = {x: self._live[x] for x in node.all_input_nodes if x in self.values}
        versions, state = {x: y._version for x, y in tensors.items()}, self._random_state()
        self._live[node] = call(node, self._live)
        written = {x for x, y in tensors.items() if y._version != versions[x]}
        if (name := name_of(node)) in _NORMS and _arguments(node).get(_NORMS[name], True):
            written |= {x for x, y in tensors.items() if y.dim() == 1 and not y.requires_grad}
        if written or name == "as_strided":  # which must see the very memory of its input
            self.writes[node] = {self.owners[x] for x in written or tensors}
        for owner in {self.owners[x] for x in written if tensors[x].requires_grad}:
            for x in (x for x, own in self.owners.items() if own is owner):  # from now on they do
                self.values[x] = replace(self.values[x], requires_grad=True)
        if name in _DRAW_FOR_SOME_VALUES or not all(map(torch.equal, state, self._random_state())):
            self.random.add(node)
        if isinstance(node.target, KernelCall):
            arguments: Any = map_arg(node.args, self._live.__getitem__)
            self.kernel_calls |= {node} if node.target.takes(*arguments) else set()

    def _random_state(self) -> list[Tensor]:
        return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, self._devices)]

    def _note(self, node: Node, result: Any) -> None:
        if isinstance(result, Tensor):
            self.values[node] = Value.of(result)
            self.owners[node] = self._memory.setdefault(result.untyped_storage(), node)
        if node.op != "placeholder" and all(x in self.constants for x in node.all_input_nodes):
            self.constants[node] = result

    def _simplify(self, node: Node, result: Any) -> None:
        """An op that takes only the shape of a tensor no longer reads it."""
        name = name_of(node)
        if node not in self.values:
            return
        if name in ("view_as", "reshape_as", "expand_as"):
            _become(node, name.removesuffix("_as"), node.all_input_nodes[0], tuple(result.shape))
        elif name in _FILLED and result.numel() and not result.requires_grad:
            if len(node.all_input_nodes) == 1:
                _become(node, _filler(self.values[node], result.flatten()[0].item()))
                self.constants[node] = result
        elif name == "dropout" and node in self.random:
            self._split_dropout(node)
        elif name == "masked_fill" and len(node.args) == 3 and result.is_floating_point():
            self._give_a_mask_of_floats(node)

    def _give_a_mask_of_floats(self, node: Node) -> None:
        """A region takes no other inputs. A constant mask becomes a part of it as it is."""
        x, mask, number = cast(Any, node.args)
        if mask in self.constants or isinstance(number, Node):
            return
        with self.graph.inserting_before(node):
            floats = self.graph.call_method("to", (mask, self.values[node].dtype))
        self.values[floats] = Value.of(call(floats, self._live))
        self.owners[floats] = floats
        self._done.add(floats)
        _become(node, fill_where_positive, x, floats, number)

    def _split_dropout(self, node: Node) -> None:
        """Into torch's own draw of the mask, and a product that can be fused."""
        x, p = node.all_input_nodes[0], _arguments(node).get("p")
        value = self.values[node]
        if p is None or (value.device.type != "cpu" and not self._is_plain_memory(x)):
            return
        with self.graph.inserting_before(node):
            mask = self.graph.call_function(Mask(value, p))
        self.values[mask], self.owners[mask] = Value.of(value.empty()), mask
        self.random ^= {node, mask}
        _become(node, operator.mul, x, mask)

    def _is_plain_memory(self, x: Node) -> bool:
        """cuda's dropout draws in another order for memory with gaps, or that is not aligned."""
        return not self.is_view(x) and x.op != "placeholder" and self._live[x].is_contiguous()

    def _make_functional(self, node: Node) -> None:
        target, args, kwargs = node.target, node.args, node.kwargs
        x = args[0] if args else None
        if not isinstance(x, Node) or x not in self.values or self.owners[x].op == "placeholder":
            return
        others = (y for y, owner in self.owners.items() if owner is self.owners[x] and y is not x)
        if not _drop_in_place(node):
            return
        is_private = all(self._done.issuperset(y.users) for y in others)
        if is_private and self.values[x].is_laid_out_as(call(node, self._live)):
            replace_uses(x, node, [user for user in x.users if user not in {*self._done, node}])
        else:
            node.target, node.args, node.kwargs = target, args, kwargs

    def _keep_true_constants(self) -> None:
        written = set[Node]().union(*self.writes.values())
        candidates, self.constants = self.constants, {}
        for node in self.nodes:
            fixed = node in candidates and node not in self.random and node not in self.writes
            trains = node in self.values and self.values[node].requires_grad
            fixed &= not trains and self.owners.get(node) not in written
            if fixed and all(x in self.constants for x in node.all_input_nodes):
                self.constants[node] = candidates[node]


def _arguments(node: Node) -> dict[str, Any]:
    """By name, for one of torch's Python functions. Otherwise none are known."""
    if not isinstance(node.target, FunctionType):
        return {}
    bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    return bound.arguments


def _drop_in_place(node: Node) -> bool:
    """Turns an op that writes to its first argument into one that does not, if there is one."""
    if node.target in _IN_PLACE_OPERATORS:
        node.target = _IN_PLACE_OPERATORS[node.target]
    elif node.target in _IN_PLACE_METHODS:
        node.target = name_of(node)[:-1]
    elif (arguments := _arguments(node)).get("inplace"):
        node.args, node.kwargs = tuple((arguments | {"inplace": False}).values()), {}
    else:
        return False
    return True


def _become(node: Node, target: Any, *args: Any) -> None:
    node.op = "call_method" if isinstance(target, str) else "call_function"
    node.target, node.args, node.kwargs = target, args, {}


def _filler(value: Value, number: Any) -> Any:
    def full() -> Tensor:
        return value.empty().fill_(number)

    return full

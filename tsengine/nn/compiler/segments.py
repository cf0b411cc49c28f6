"""Cuts a graph from Dynamo into segments of torch's built-in ops, each with a plan for each size.

A segment may be run on trial, as it has no effect but on tensors and random generators. All else
runs between the segments, in its own place: a change of mode, a custom op, a value read by `item`.
"""

import threading
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols

from tsengine.backends import forced
from tsengine.backends.torch_private import (
    MODULES_OF_OPS,
    is_plain_eager,
    may_be_recomputed,
    tree_leaves,
)
from tsengine.nn.compiler.fx_graphs import (
    Builder,
    Function,
    extract,
    inputs_of,
    name_of,
    outputs_of,
)
from tsengine.nn.compiler.modules import KernelCall, use_kernels
from tsengine.nn.compiler.outcome import POSTPONED, Outcome
from tsengine.nn.compiler.plan import Plan, make_plan
from tsengine.nn.compiler.session import Session, is_late
from tsengine.ops import devices

_NAMESPACES = (torch, Tensor, nn.functional)
_MODULES = {"_operator", "builtins", "math", "einops.einops", *MODULES_OF_OPS}
#: These change a tensor's shape or its place in autograd, or read more of it than its values.
_NOT_ON_TRIAL = {
    *("item", "tolist", "numpy", "data_ptr", "storage_offset", "untyped_storage", "setattr"),
    *("backward", "retain_grad", "register_hook", "requires_grad_", "detach_", "record_stream"),
    *("set_", "resize_", "resize_as_", "as_strided_", "squeeze_", "unsqueeze_", "transpose_"),
    *("t_", "swapaxes_", "swapdims_", "share_memory_", "cuda"),
}
#: A plan costs as much as some hundred calls. So after this many sizes, one must recur to get one.
_PLANS_AT_ONCE, _CALLS_BEFORE_A_PLAN, _MOST_SIZES = 32, 100, 1024
_NOT_PLAIN = Outcome.in_torch("a tensor is of a subclass, or has no values")
_WRITES_DATA = Outcome.in_torch("a write through `.data` may change what autograd has saved")
_PLANNING = threading.RLock()


def compile_graph(module: GraphModule, session: Session) -> Function:
    graph = module.graph
    if any(map(_is_written_data, graph.nodes)):
        session.note(_WRITES_DATA)
        return module.forward
    use_kernels(graph)
    if torch.is_grad_enabled():
        _drop_idle_modes(graph)
    for unread in graph.find_nodes(op="call_function", target=getattr):
        if not unread.users:
            graph.erase_node(unread)
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    builder, ordinary = Builder(inputs), set[Node]()
    calls = [node for node in graph.nodes if node.op.startswith("call")]
    for node in graph.nodes:
        if _is_ordinary(node, ordinary):
            ordinary.add(node)
    groups = [(kind, list(nodes)) for kind, nodes in groupby(calls, ordinary.__contains__)]
    session.has_one_segment &= sum(is_segment for is_segment, _ in groups) <= 1
    results: Any = graph.output_node().args[0]
    if [is_segment for is_segment, _ in groups] == [True] and not graph.find_nodes(op="get_attr"):
        return Segment(calls, inputs, results, session).__call__
    for is_segment, nodes in groups:
        if is_segment:
            ends = inputs_of(nodes), outputs_of(nodes)
            builder.add_call(Segment(nodes, *ends, session), *ends)
        else:
            for node in nodes:
                builder.copy(node)
    run: Function = builder.finish(results, module).forward
    return run


def _is_written_data(node: Node) -> bool:
    """`x.data` counts its versions from zero."""
    return name_of(node) == "_get_data_attr" and node.meta["example_value"]._version > 0


def _drop_idle_modes(graph: Graph) -> None:
    """A `no_grad` block that only makes new tensors, such as a mask, need not end a segment."""
    nodes = list(graph.nodes)
    switches = [n for n, node in enumerate(nodes) if name_of(node) == "_set_grad_enabled"]
    for first, last in zip(switches[::2], switches[1::2], strict=False):
        if (nodes[first].args, nodes[last].args) != ((False,), (True,)):
            return
        block = nodes[first + 1 : last]
        made, read = (
            tree_leaves([x.meta.get("example_value") for x in some])
            for some in (block, inputs_of(block))
        )
        is_closed = all(isinstance(x, torch.SymInt) for x in read)
        if is_closed and all(_is_plain(x) and not x.requires_grad for x in made):
            graph.erase_node(nodes[first])
            graph.erase_node(nodes[last])


def _is_ordinary(node: Node, ordinary: set[Node]) -> bool:
    """An input that is a size, or a built-in op on plain tensors and sizes."""
    example = node.meta.get("example_value")
    if node.op == "placeholder":
        return isinstance(example, torch.SymInt)
    name, leaves = name_of(node), tree_leaves(example)
    built_in = (
        node.op == "call_method"
        or isinstance(node.target, KernelCall)
        or getattr(node.target, "__module__", None) in _MODULES
        or any(getattr(namespace, name, None) is node.target for namespace in _NAMESPACES)
    )
    if not built_in or name in _NOT_ON_TRIAL or (example is None and name != "setitem"):
        return name == "getitem" and node.args[0] in ordinary and example is None
    if name == "getattr" and node.args[1] not in ("T", "mT", "shape", "real", "imag"):
        return False
    symbolic = [x for x in leaves if isinstance(x, Tensor | torch.SymInt | torch.SymFloat)]
    if free_unbacked_symbols(symbolic) or any(isinstance(x, torch.SymBool) for x in leaves):
        return False
    if any(isinstance(x, Tensor) and not _is_plain(x) for x in leaves):
        return False
    return all(
        x in ordinary or _is_plain(x.meta.get("example_value")) for x in node.all_input_nodes
    )


def _is_plain(example: object) -> bool:
    """Dynamo's stand-in for a dense tensor of no subclass."""
    if not isinstance(example, Tensor) or type(example).__name__ != "FakeTensor":
        return False
    special = example.is_nested or example.is_quantized
    return example.layout is torch.strided and not special


class Segment:
    """Dynamo's guards hold for the graph's own inputs, so only what they leave open is compared."""

    __name__ = "segment"

    def __init__(
        self, nodes: list[Node], inputs: list[Node], outputs: list[Node], session: Session
    ) -> None:
        self._module, self._session = extract(nodes, inputs, outputs), session
        self._is_weight = list(map(_is_weight, inputs))
        self._open = [n for n, x in enumerate(inputs) if x.users and not _is_guarded(x)]
        self._plans: dict[Hashable, Plan] = {}
        self._calls: Counter[Hashable] = Counter()

    def __call__(self, *inputs: Any) -> Any:
        key = (torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled(), forced())
        sizes = tuple([_signature(inputs[n]) for n in self._open]) if self._open else None
        plan = self._plans.get((key, sizes))
        if (plan is None or plan.outcome.fused) and not is_plain_eager():
            return self._module.forward(*inputs)
        run, outcome = plan or self._plan((key, sizes), inputs)
        self._session.note(outcome)
        return run(*inputs)

    def _plan(self, key: Hashable, inputs: Sequence[Any]) -> Plan:
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        if any(type(x) not in (Tensor, nn.Parameter) or x.is_meta for x in tensors):
            return Plan(self._module.forward, _NOT_PLAIN)
        with _PLANNING:
            if len(self._calls) > _MOST_SIZES:
                self._calls.clear()
            self._calls[key] += 1
            due = len(self._plans) < _PLANS_AT_ONCE or self._calls[key] > _CALLS_BEFORE_A_PLAN
            due = (due and not is_late()) or may_be_recomputed()
            if not due or len(self._plans) > _MOST_SIZES or any(map(devices.capturing, tensors)):
                return Plan(self._module.forward, POSTPONED)
            if key not in self._plans:
                self._plans[key] = make_plan(self._module, inputs, self._is_weight)
            return self._plans[key]


def _signature(x: Any) -> Hashable:
    if isinstance(x, Tensor):
        return x.shape, x.stride(), x.dtype, x.requires_grad
    return repr(x) if isinstance(x, list | slice) else x


def _is_guarded(node: Node) -> bool:
    example = node.meta.get("example_value")
    return node.op == "placeholder" and isinstance(example, Tensor) and not free_symbols(example)


def _is_weight(node: Node) -> bool:
    """A parameter, or a tensor that Dynamo has found in a module."""
    found_in_module = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(found_in_module) or isinstance(node.meta.get("example_value"), nn.Parameter)

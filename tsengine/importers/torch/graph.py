"""Interprets an exported graph node by node, from the input to the output."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.fx.node import map_arg

from tsengine.backends.torch_private import (
    OpOverload,
    argument_name,
    is_in_place,
    tree_leaves,
    tree_map_only,
)
from tsengine.errors import prefixed
from tsengine.importers.aten_ops import ACCEPTS, BINARY, HANDLERS
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.traced_states import SpecialValue
from tsengine.importers.traced_value import TracedValue, WeightedLayer

Traced = TracedValue | SpecialValue

#: These only pick and move elements, so they run on the index as they would on the values.
_REARRANGING = {
    *("view", "reshape", "_unsafe_view", "flatten", "unflatten", "ravel", "squeeze", "unsqueeze"),
    *("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "t", "mT", "numpy_T"),
    *("select", "slice", "narrow", "index", "index_select", "split", "split_with_sizes", "chunk"),
    *("unbind", "flip", "expand", "repeat", "view_as", "reshape_as", "expand_as"),
}
#: These change no value, given that each result's dtype is checked.
_IDENTITIES = {"alias", "clone", "contiguous", "detach", "to", "_to_copy", "type_as"}
#: These read no more of a tensor than its shape and dtype.
_SHAPE_ONLY = {"new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"}
#: These do the same with their second argument.
_SHAPE_ONLY_SECOND = {"type_as", "view_as", "reshape_as", "expand_as"}


class GraphInterpreter:
    """Evaluates what does not depend on the input, and turns the rest into a `TracedValue`."""

    def __init__(self, program: ExportedProgram, window: TracedValue, dtype: torch.dtype) -> None:
        self.program, self.window, self.dtype = program, window, dtype
        self.values: dict[Node, Any] = {}
        self.stored: dict[str, Tensor] = {}  # the parameters and buffers in use, by name
        self._overwritten: list[tuple[WeightedLayer, ...]] = []

    def run(self) -> list[Any]:
        *nodes, output = self.program.graph.nodes
        for node in nodes:
            if node.op == "placeholder":
                self.values[node] = self._input(node)
            else:
                with prefixed(_describe(node)):
                    self.values[node] = self._visit(node)
        outputs = list(tree_leaves(map_arg(output.args, self.values.__getitem__)))
        self._check_not_overwritten(outputs)
        return outputs

    def _input(self, node: Node) -> Any:
        specs = self.program.graph_signature.input_specs
        spec = next(spec for spec in specs if spec.arg.name == node.name)
        if spec.target is None:
            return self.window
        value = (self.program.state_dict | self.program.constants)[spec.target]
        if node.users and spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            self.stored[spec.target] = value
        return value

    def _visit(self, node: Node) -> Any:
        op = node.target
        arguments: Any = map_arg((node.args, node.kwargs), self.values.__getitem__)
        args, kwargs = arguments
        if op is operator.getitem:
            return op(*args)
        if not isinstance(op, OpOverload):
            raise UnsupportedModel("it is not an ATen op: a torch.cond, no_grad or autocast block?")
        name = _name(op)
        if name == "_assert_tensor_metadata":
            return None
        if name in _SHAPE_ONLY:
            args = map_arg(node.args, self._constant_or_zeros)
        if name in _SHAPE_ONLY_SECOND:
            args = (args[0], map_arg(node.args[1], self._constant_or_zeros))
        if not _is_traced((args, kwargs)):
            return _compute(op, args, kwargs)
        self._check_not_overwritten(args)
        result = self._apply(op, args, kwargs)
        if isinstance(result, Traced) and (dtype := node.meta["val"].dtype) != self.dtype:
            self._require_raw_input(result, dtype)
        return result

    def _apply(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        name, x = _name(op), args[0]
        if name in _IDENTITIES:
            return x.detach() if name == "detach" else x
        if name in _REARRANGING:
            _require_constants(op, args, kwargs, after=1)
            moved = op(x.index.clone(memory_format=torch.contiguous_format), *args[1:], **kwargs)
            y = tree_map_only(Tensor, lambda index: replace(x, index=index), moved)
            sliced = name in ("slice", "narrow") and isinstance(y, TracedValue)
            return y.trim_padding() if sliced else y
        if name not in HANDLERS:
            raise UnsupportedModel("this op is not supported")
        _require_constants(op, args, kwargs, after=2 if name in BINARY else 1)
        args = tree_map_only(SpecialValue, partial(_resolve, ACCEPTS.get(name, ())), args)
        result = HANDLERS[name](*args, **kwargs)
        if is_in_place(op) and isinstance(x, TracedValue) and result.layers is not x.layers:
            self._overwritten.append(x.layers)
        return result

    def _constant_or_zeros(self, node: Node) -> Any:
        if not _is_traced(self.values[node]):
            return self.values[node]
        fake = node.meta["val"]
        return torch.zeros(fake.shape, dtype=fake.dtype, device=fake.device)

    def _check_not_overwritten(self, values: Any) -> None:
        chains = [value.layers for value in tree_leaves(values) if isinstance(value, TracedValue)]
        if any(chain is old for chain in chains for old in self._overwritten):
            raise UnsupportedModel("it reads a tensor that an in-place operation has changed")

    def _require_raw_input(self, result: Traced, dtype: torch.dtype) -> None:
        """Only the input may have another dtype than the network, until the module converts it."""
        if dtype != torch.float64 or not (isinstance(result, TracedValue) and not result.layers):
            raise UnsupportedModel(f"it gives {dtype} in a network that computes in {self.dtype}")


def _resolve(accepted: type | tuple[()], value: SpecialValue) -> Traced:
    return value if isinstance(value, accepted) else value.resolve()


def _compute(op: OpOverload, args: Any, kwargs: Any) -> Any:
    if torch.Tag.nondeterministic_seeded in op.tags:
        raise UnsupportedModel("it draws random numbers, even in evaluation mode")
    value = op(*args, **kwargs)
    # A detached parameter gets no gradient, so it must not be mistaken for the parameter itself.
    return value.clone() if _name(op) == "detach" else value


def _require_constants(op: OpOverload, args: Any, kwargs: Any, after: int) -> None:
    named = {argument_name(op, position): args[position] for position in range(after, len(args))}
    for name, value in (named | kwargs).items():
        if _is_traced(value):
            raise UnsupportedModel(f"its argument {name!r} depends on the input, and must not")


def _is_traced(values: Any) -> bool:
    return any(isinstance(value, Traced) for value in tree_leaves(values))


def _name(op: OpOverload) -> str:
    """As in "relu", which stands for `aten::relu` and `aten::relu_`."""
    name: str = op.name().split(".")[0]
    return name.removeprefix("aten::").removesuffix("_")


def _describe(node: Node) -> str:
    name = _name(node.target) if isinstance(node.target, OpOverload) else node.name
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
    return f"{name} in self.{paths[-1]}" if paths else name

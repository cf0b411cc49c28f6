"""Runs a model on real tensors, and builds the graph of nodes from each ATen op that it calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tsengine.backends.torch_private import DispatchMode, OpOverload, tree_leaves, tree_map_only
from tsengine.errors import InputError
from tsengine.importers.aten_ops import HANDLERS, Handlers
from tsengine.importers.aten_ops.arithmetic import detach, neg
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.graph.nodes import Node, NodeGraph, Values, parameters_of, tensors_of
from tsengine.importers.trace.index import (
    compact,
    current_graph,
    decode,
    encode,
    is_index,
    nodes_of,
)
from tsengine.importers.trace.memory import ShadowMemory, address

Handler = Callable[..., Any]

#: These read no more of a tensor than its shape and dtype.
_SHAPE_ONLY = {
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"),
    *("zeros_like", "ones_like", "full_like", "empty_like"),
}
_FLOATS = (torch.float32, torch.float64, torch.complex64, torch.complex128)
_DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_ALIASED = "it writes to memory that a detached tensor shares: clone that tensor first"
_RANDOM = "it draws random numbers, even in evaluation mode"
_BRANCHES = "it branches on the values in a tensor (an assert counts), or takes them out of torch"
_AS_WRITTEN = {"is_nonzero": "bool", "_local_scalar_dense": "item", "__array__": "numpy"}


class Tracer(DispatchMode):
    """An op without layers gives a blocked node, and the trace goes on."""

    def __init__(self, graph: NodeGraph, handlers: Handlers = HANDLERS) -> None:
        super().__init__()
        self.graph, self.memory, self._handlers = graph, ShadowMemory(), handlers
        self.describe: Callable[[str], str] = str  # an op, with where in the model it is
        self.blockers: list[str] = []  # whether or not they reach the output
        self.used: set[int | None] = set()  # the storages that ops have read or made
        self.written: set[int | None] = set()  # and those that they have written to
        self.rounds_to_float32 = False
        self._stops_gradients = False  # in a `torch.no_grad` block
        self._converting = False
        self._outer_op: str | None = None

    def store(self, name: str | None, tensor: Tensor, trainable: bool) -> None:
        """Follows a parameter or a buffer, which has no name if the model does not list it."""
        if is_index(tensor) and address(tensor) and compact(tensor).shape == tensor.shape:
            label = name or f"an unregistered parameter ({len(self.graph.nodes)})"
            parameters = frozenset([label] if trainable else [])
            fields = {"parameters": parameters, "tensors": frozenset([name] if name else [])}
            self._hold(tensor.detach(), name=name, trainable=trainable, **fields)

    @contextmanager
    def recording(self) -> Iterator[None]:
        with whole_ops(self._note_call), self:
            yield

    def _note_call(self, name: str, args: Any) -> None:
        """Of a function that may reach no dispatcher."""
        if self._converting:
            return
        if torch.is_grad_enabled():  # also where C++ has turned it back on
            self._stops_gradients = False
        if name in ("tolist", "numpy", "__array__", "__dlpack__"):
            with self._passing_through():
                self._note_escape(name, [args[0]])
        elif name == "_set_grad_enabled":
            self._stops_gradients = not args[0]

    def convert(self, handler: Handler, *args: Any, like: Tensor) -> Any:
        """Calls a handler that stands for no ATen op. Its results are traced, but hold zeros."""

        def placeholder(index: Tensor) -> Tensor:
            self.memory.write(tensor := like.new_zeros(index.shape), index)
            return tensor

        with self._passing_through():
            return tree_map_only(Tensor, placeholder, handler(*self._indices(args)))

    def block(self, result: Tensor, reason: object, read: list[Tensor]) -> None:
        """Marks `result`, which was computed from `read`, as something that no layer gives."""
        with self._passing_through():
            self._block(result, str(reason), self._nodes(read))

    def _note_escape(self, name: str, tensors: list[Tensor]) -> None:
        """Values have become Python's numbers or a size, and a trace cannot follow those."""
        self.used.update(map(address, tensors))
        read = self._nodes(tensors)
        training_may_turn = parameters_of(read) and not all(map(is_index, tensors))
        if training_may_turn or any(node.reads_input for node in read):
            self.blockers.append(f"{self.describe(_AS_WRITTEN.get(name, name))}: {_BRANCHES}")
        self.graph.assumed |= tensors_of(read)

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self._converting:
            return op(*args, **(kwargs or {}))
        result = self._dispatch(op, args, kwargs or {})
        self.used.update(map(address, _tensors(result)))
        return result

    def _dispatch(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        name, overload = _names(op)
        if name in _SHAPE_ONLY:
            return op(*args, **kwargs)
        tensors = _tensors((args, kwargs))
        for tensor in tensors:  # a parameter that `forward` has just made is a constant
            is_new = tensor not in self.memory and address(tensor) not in self.used
            if is_new and isinstance(tensor, nn.Parameter):
                self.store(None, tensor, tensor.requires_grad)
        self.used.update(map(address, tensors))
        self.written.update(filter(None, map(address, _written(op, args, kwargs))))
        handler = self._handlers.get(f"{name}.{overload}") or self._handlers.get(name)
        if handler is None and torch.Tag.nondeterministic_seeded in op.tags:
            result, reason = op(*args, **kwargs), f"{self.describe(name)}: {_RANDOM}"
            for tensor in _tensors(result):
                self.block(tensor, reason, tensors)
            return result
        if not any(tensor in self.memory for tensor in tensors):
            return op(*args, **kwargs)
        if handler is None:
            if (result := self._decompose(op, args, kwargs)) is not NotImplemented:
                return result
            if torch.Tag.inplace_view in op.tags:
                return op(*args, **kwargs)
        with self._passing_through():
            return self._run(op, handler, args, kwargs)

    def _decompose(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Runs an op that torch defines by other ops, such as `einsum`, as those."""
        outer, self._outer_op = self._outer_op, self._outer_op or _names(op)[0]
        try:
            with self:
                return op.decompose(*args, **kwargs)
        finally:
            self._outer_op = outer

    def _run(self, op: OpOverload, handler: Handler | None, args: Any, kwargs: Any) -> Any:
        name, tensors = self._outer_op or _names(op)[0], _tensors((args, kwargs))
        written = _written(op, args, kwargs)
        for tensor in written:
            self.memory.follow(tensor)
        result = op(*args, **kwargs)
        escapes = _DATA_DEPENDENT.intersection(op.tags)
        if handler is None and not (written or escapes) and _is_view(result, tensors):
            return result
        read = self._nodes(tensors)
        indices = self._call(handler, args, {k: v for k, v in kwargs.items() if k != "out"})
        if escapes and isinstance(indices, InputError):
            self._note_escape(name, tensors)
        original = result
        if not written and isinstance(result, Tensor) and result in self.memory:
            if handler is not detach and isinstance(indices, Tensor):  # such as dropout
                return result
            with torch.inference_mode(result.is_inference()), torch.no_grad():
                result = result.clone()  # it differs from its source, if only in its gradient
        results = written or _tensors(result)
        parts = indices if isinstance(indices, tuple | list) else [indices] * len(results)
        for tensor, index in zip(results, parts, strict=True):
            self._record(name, tensor, index, read)
        if result is not original and result in self.memory:
            self.memory.link(original, result)
        for alias in (one for tensor in written for one in self.memory.outdated_by(tensor)):
            self._block(alias, f"{self.describe(name)}: {_ALIASED}", read)
        return result

    def _call(self, handler: Handler | None, args: Any, kwargs: Any) -> Any:
        """The indices of the results, or the reason why there are none."""
        if handler is None:
            return UnsupportedModel("this op is not supported")
        try:
            indices = handler(*self._indices(args), **self._indices(kwargs))
            return tree_map_only(Tensor, detach, indices) if self._stops_gradients else indices
        except InputError as error:
            return error
        except (TypeError, ValueError, IndexError, ZeroDivisionError, RuntimeError) as error:
            return UnsupportedModel(f"it is not supported with these arguments ({error})")

    def _record(
        self, name: str, tensor: Tensor, index: Tensor | InputError, read: list[Node]
    ) -> None:
        if is_index(tensor) and tensor.dtype not in _FLOATS:
            index = UnsupportedModel(f"it gives {tensor.dtype}, not float32 or float64")
        self.rounds_to_float32 |= tensor.dtype == torch.float32
        varies, parameters = any(node.reads_input for node in read), parameters_of(read)
        if not (varies or parameters or is_index(tensor) or tensor in self.memory):
            self.graph.assumed |= tensors_of(read)  # a mask or indices, which become constants
            return
        if isinstance(index, Tensor):
            self.memory.write(tensor, index)
            if not (varies or tensor.is_complex()):
                self.graph.set_values(decode(self.memory.read(tensor))[0], _values(tensor))
        elif varies or not is_index(tensor):
            self._block(tensor, f"{self.describe(name)}: {index}", read)
        else:  # computed from the model's tensors alone, so its values will do
            trainable = any(node.trainable for node in read) and not self._stops_gradients
            self._hold(tensor, trainable=trainable, parameters=parameters, tensors=tensors_of(read))

    def _hold(self, tensor: Tensor, **fields: Any) -> None:
        real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        self.memory.write(
            real, encode(self.graph.hold(_values(real), **fields).ids).view(real.shape)
        )

    def _block(self, tensor: Tensor, reason: str, read: list[Node]) -> None:
        operands = [node.ids[:1, :1] for node in read]
        node = self.graph.new(1, 1, operands=operands, reads_input=True, blocker=reason)
        self.memory.write(tensor, encode(node.ids[0, 0]))

    def _nodes(self, tensors: list[Tensor]) -> list[Node]:
        return nodes_of(*(self.memory.read(x) for x in tensors if x in self.memory))

    def _indices(self, arguments: Any) -> Any:
        def index(x: Tensor) -> Tensor:
            if x not in self.memory:
                return self.memory.read(x) if is_index(x) else x.cpu()
            stored = self.memory.read(x)
            stored = torch.complex(stored.real, neg(stored.imag)) if x.is_conj() else stored
            return neg(stored) if x.is_neg() else stored

        return tree_map_only(Tensor, index, arguments)

    @contextmanager
    def _passing_through(self) -> Iterator[None]:
        """The ops on indices are not the model's."""
        token, self._converting = current_graph.set(self.graph), True
        try:
            yield
        finally:
            self._converting = False
            current_graph.reset(token)


@contextmanager
def whole_ops(note_call: Callable[[str, Any], None] = lambda name, args: None) -> Iterator[None]:
    """In inference mode, a dispatch mode gets `lstm` and `linear` whole, and not their parts. The
    model sees gradients enabled. Under a function mode, torch does not fuse its transformers."""

    class Calls(TorchFunctionMode):
        def __torch_function__(
            self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            note_call(getattr(func, "__name__", ""), args)
            return func(*args, **(kwargs or {}))

    with torch.inference_mode(), torch.enable_grad(), Calls():
        yield


def _names(op: OpOverload) -> tuple[str, str]:
    """As in "relu", which stands for `aten::relu` and `aten::relu_`, and the overload."""
    name, _, overload = op.name().removeprefix("aten::").partition(".")
    return name if name.endswith("__") else name.removesuffix("_"), overload


def _written(op: OpOverload, args: Any, kwargs: Any) -> list[Tensor]:
    """The arguments that the op writes its results to."""
    name = op.name().partition(".")[0]
    in_place = name.endswith("_") and (not name.endswith("__") or "::__i" in name)
    return _tensors(args[0] if in_place else kwargs.get("out"))


def _tensors(result: Any) -> list[Tensor]:
    return [x for x in tree_leaves(result) if isinstance(x, Tensor)]


def _is_view(result: Any, of: list[Tensor]) -> bool:
    def memory(x: Tensor) -> tuple[int | None, torch.dtype]:
        return address(x), x.dtype.to_real()

    return all(x.numel() == 0 or memory(x) in map(memory, of) for x in _tensors(result))


def _values(tensor: Tensor) -> Values:
    return np.array(tensor.double().numpy(force=True))

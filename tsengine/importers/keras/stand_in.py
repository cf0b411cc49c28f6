"""Runs a Keras model's layers on torch tensors, under a tracer."""

from collections.abc import Mapping
from typing import Any

import keras
import torch
from torch import Tensor

from tsengine.engine.origin import keras_layers, keras_tensor, keras_variables
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.keras.layers import LAYERS
from tsengine.importers.keras.operations import OPERATIONS
from tsengine.importers.keras.recurrent import RECURRENT
from tsengine.importers.keras.structures import leaves, map_leaves
from tsengine.importers.trace.tracer import Tracer


def describe(layer: keras.Operation) -> str:
    return f"{type(layer).__name__} {layer.name!r}"


def is_inspectable(model: keras.Operation) -> bool:
    """Whether it is a model that lists what it calls."""
    is_functional = isinstance(model, keras.Function) and _is_keras_own(model)
    return isinstance(model, keras.Model) and (type(model) is keras.Sequential or is_functional)


def trainable_ids(model: keras.Model) -> set[int]:
    """Of its variables. A model that is frozen as a whole was frozen for inference."""
    thawed = (x for layer in keras_layers(model) for x in layer._trainable_variables)
    return set(map(id, model.trainable_weights or thawed))


def _is_keras_own(layer: keras.Operation) -> bool:
    return type(layer).__module__.startswith("keras.")


def _can_trace_keras() -> bool:
    return bool(keras.backend.backend() == "torch")


class StandIn:
    """A layer with a handler works with any Keras backend. With torch's, any other runs its own
    code, which the tracer follows."""

    def __init__(self, model: keras.Model, tensors: Mapping[str, Tensor], tracer: Tracer) -> None:
        self.tracer, self.ran_keras_code = tracer, False
        self._tensors, self._running = {}, list[keras.Operation]()
        trainable = trainable_ids(model)
        for name, variable in keras_variables(model).items():
            self._tensors[id(variable)] = tensors[name]
            tracer.store(name, tensors[name], id(variable) in trainable)
        tracer.describe = self._describe

    def tensor(self, value: Any) -> Any:
        """A variable or a constant of a layer as a torch tensor, if it is not None."""
        if value is None or id(value) in self._tensors:
            return self._tensors.get(id(value))
        return keras_tensor(value)

    def run(self, layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        training, mask = kwargs.pop("training", None), kwargs.pop("mask", None)
        self._running.append(layer)
        try:
            _check_is_stateless(layer, training, mask)
            return self._run(layer, args, kwargs)
        except UnsupportedModel as error:
            return self._blocked(layer, args, kwargs, f"{describe(layer)}: {error}")
        finally:
            self._running.pop()

    def _run(self, layer: keras.Operation, args: Any, kwargs: Any) -> Any:
        if type(layer) is keras.Sequential:
            (x,) = args
            for part in layer.layers:
                x = self.run(part, x)
            return x
        if is_inspectable(layer):
            return self._run_functional(layer, leaves(args))
        table = LAYERS | RECURRENT if isinstance(layer, keras.Layer) else OPERATIONS
        handler = table.get(type(layer).__name__) if _is_keras_own(layer) else None
        try:
            if handler is None:
                raise UnsupportedModel("this layer is not supported")
            return handler(self, layer, *args, **kwargs)
        except UnsupportedModel as error:
            if not _can_trace_keras():
                raise UnsupportedModel(f"{error}, unless Keras runs on torch") from None
        self.ran_keras_code = True
        return layer(*args, **kwargs)

    def _run_functional(self, model: keras.Model, inputs: list[Tensor]) -> Any:
        """Follows the calls back from the outputs, as `model.layers` lists a shared layer once."""
        values = {id(symbol): x for symbol, x in zip(model.inputs, inputs, strict=True)}

        def value(x: Any) -> Any:
            if isinstance(x, keras.KerasTensor):
                return values[id(x)]
            is_array = (
                isinstance(x, keras.Variable) or keras.ops.is_tensor(x) or hasattr(x, "shape")
            )
            return self.tensor(x) if is_array else x

        waiting = list(model.outputs)
        while waiting:
            if id(waiting[-1]) in values:
                waiting.pop()
                continue
            layer, call, _ = waiting[-1]._keras_history
            node = layer._inbound_nodes[call]
            if missing := [x for x in node.arguments.keras_tensors if id(x) not in values]:
                waiting += reversed(missing)
                continue
            args, kwargs = map_leaves(value, (node.arguments.args, node.arguments.kwargs))
            results = leaves(self.run(layer, *args, **kwargs))
            values.update(zip(map(id, node.outputs), results, strict=True))
        return map_leaves(value, model.output)

    def _blocked(self, layer: keras.Operation, args: Any, kwargs: Any, reason: str) -> Any:
        """Results of the right shapes, so that the trace can go on to other reasons."""
        read = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]

        def symbol(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            return keras.KerasTensor(tuple(x.shape), str(x.dtype).removeprefix("torch."))

        def result(spec: Any) -> Tensor:
            shape = [1 if size is None else size for size in spec.shape]
            self.tracer.block(
                y := read[0].new_zeros(shape, dtype=getattr(torch, spec.dtype)), reason, read
            )
            return y

        try:
            specs = layer.compute_output_spec(
                *map_leaves(symbol, args), **map_leaves(symbol, kwargs)
            )
        except Exception:
            raise UnsupportedModel(reason) from None
        return map_leaves(result, specs)

    def _describe(self, op: str) -> str:
        return f"{op} in {describe(self._running[-1])}" if self._running else op


def _check_is_stateless(layer: keras.Operation, training: object, mask: object) -> None:
    if training:
        raise UnsupportedModel("it is called with training=True: leave that out")
    masks = isinstance(layer, keras.layers.Masking) or getattr(layer, "mask_zero", False)
    if masks or any(one is not None for one in leaves(mask)):
        raise UnsupportedModel("it masks steps, and a network reads all of its window")
    if getattr(layer, "stateful", False):
        raise UnsupportedModel("it has stateful=True, and a network keeps no state between calls")

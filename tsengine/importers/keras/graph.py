"""Converts a Keras model's layers in the order in which they run, and verifies the result."""

from collections.abc import Iterator
from functools import partial

import keras
import torch
from torch import Tensor

from tsengine.errors import InputError, check_int, prefixed
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.global_state import isolated
from tsengine.importers.imported_model import ImportedModel, from_trace
from tsengine.importers.keras.layers import as_tensor, convert_layer, describe
from tsengine.importers.layout import Layout, traced_input
from tsengine.importers.traced_value import BATCH
from tsengine.importers.verify import verify
from tsengine.layers.limits import MAX_WINDOW

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


def import_model(model: keras.Model, window: int | None, channels: int | None) -> ImportedModel:
    if window is not None:
        check_int("window", window, 1, MAX_WINDOW)
    with prefixed(f"cannot import {describe(model)}", UnsupportedModel):
        layers = list(_layers_in_order(model))
        sizes, dtype = _input_sizes(model, window), _dtype(layers)
        layout: Layout = "BTC" if len(sizes) == 2 else "BC" if channels == sizes[0] else "BT"
        probe = torch.zeros(BATCH, *sizes, dtype=dtype, device="cpu")
        x = traced_input(probe, layout)
        for layer in layers:
            with prefixed(describe(layer)):
                x = convert_layer(layer, x)
        imported = from_trace(x, layout, dtype, stored={})
        with isolated(probe.device):
            # Keras rounds float64 products to float32 on some backends.
            verify(imported, partial(_predict, model), probe, torch.float32)
    if window not in (None, sizes[0]):
        raise InputError(f"{window=}, but the model takes {sizes[0]} steps: leave window out")
    return imported


def _layers_in_order(layer: keras.Operation) -> Iterator[keras.Operation]:
    """The layers in the order in which they run, with nested models expanded."""
    if not isinstance(layer, keras.Model):
        yield layer
        return
    if type(layer) is keras.Sequential:
        parts = layer.layers
    elif isinstance(layer, keras.Function) and type(layer).__module__.startswith("keras."):
        parts = _functional_layers(layer)
    else:
        raise UnsupportedModel(
            f"{type(layer).__name__} is a subclass, whose call() cannot be inspected: "
            "put its layers in a keras.Sequential"
        )
    for part in parts:
        yield from _layers_in_order(part)


def _functional_layers(model: keras.Model) -> list[keras.Operation]:
    """Follows the calls back from the output, since `model.layers` lists a shared layer once."""
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise UnsupportedModel(
            f"it has {len(model.inputs)} inputs and {len(model.outputs)} outputs, "
            "but a network has one of each"
        )
    path, tensor = [], model.outputs[0]
    while tensor is not model.inputs[0]:
        layer, call, _ = tensor._keras_history
        arguments = layer._inbound_nodes[call].arguments
        if len(arguments.keras_tensors) != 1:
            raise UnsupportedModel(
                f"{describe(layer)} takes {len(arguments.keras_tensors)} tensors, "
                "but a network is one chain of layers"
            )
        for name in ("training", "mask", "initial_state"):
            if (value := arguments.kwargs.get(name)) is not None and value is not False:
                raise UnsupportedModel(f"{describe(layer)} is called with {name}=: leave it out")
        path.append(layer)
        (tensor,) = arguments.keras_tensors
    return path[::-1]


def _input_sizes(model: keras.Model, window: int | None) -> list[int]:
    """The input's shape without the batch."""
    try:
        shape = model.inputs[0].shape
    except (AttributeError, ValueError):  # which of them depends on the version of Keras
        raise UnsupportedModel("it has no input shape yet: add a keras.Input, or fit it") from None
    if len(shape) not in (2, 3) or None in shape[2:]:
        raise UnsupportedModel(
            f"its input must be [batch, window] or [batch, window, channels], got {list(shape)}"
        )
    if shape[1] is None and window is None:
        raise UnsupportedModel("its input has any number of steps: pass window= to choose one")
    return [check_int("window", shape[1] or window, 1, MAX_WINDOW), *shape[2:]]


def _dtype(layers: list[keras.Operation]) -> torch.dtype:
    weighted = [layer for layer in layers if isinstance(layer, keras.Layer) and layer.weights]
    policies = sorted({layer.dtype_policy.name for layer in weighted}) or [keras.config.floatx()]
    if len(policies) > 1 or policies[0] not in _DTYPES:
        raise UnsupportedModel(
            f"its layers compute in {' and '.join(policies)}, but must all be float32 or float64"
        )
    return _DTYPES[policies[0]]


def _predict(model: keras.Model, x: Tensor) -> Tensor:
    # A model may take and return its tensor in lists and dicts. Keras 3.0 has no keras.tree.
    structure = model.input if isinstance(model, keras.Function) else None
    y = model(_nested(x.numpy(), structure), training=False)
    while isinstance(y, dict | list | tuple):
        (y,) = y.values() if isinstance(y, dict) else y
    return as_tensor(y)


def _nested(x: object, structure: object) -> object:
    if isinstance(structure, dict):
        return {key: _nested(x, item) for key, item in structure.items()}
    if isinstance(structure, list | tuple):
        items = [_nested(x, item) for item in structure]
        return items if isinstance(structure, list) else tuple(items)
    return x

"""From a Keras model to a `ImportedModel` that has been checked against it."""

from collections.abc import Iterator
from functools import partial

import keras
import torch
from torch import Tensor

from tsengine.errors import InputError
from tsengine.importers import verify
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.imported_model import ImportedModel, conclude
from tsengine.importers.keras.layers import as_tensor, describe, read_layer
from tsengine.importers.layout import Layout, window_flow
from tsengine.importers.torch import tracing
from tsengine.importers.traced_value import BATCH
from tsengine.layers.limits import MAX_WINDOW, check_int

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


def import_model(model: keras.Model, window: int | None, channels: int | None) -> ImportedModel:
    try:
        layers = list(_path(model))
        sizes, dtype = _input_sizes(model, window), _dtype(layers)
        layout: Layout = "BTC" if len(sizes) == 2 else "BC" if channels == sizes[0] else "BT"
        probe = torch.zeros(BATCH, *sizes, dtype=dtype, device="cpu")
        x = window_flow(probe, layout)
        for layer in layers:
            try:
                x = read_layer(layer, x)
            except ValueError as error:
                raise UnsupportedModel(f"{describe(layer)}: {error}") from error
        reading = conclude(x, layout, dtype, stored={})
        with tracing.isolated(probe.device):
            # Keras rounds float64 products to float32 on some backends.
            verify.compare(reading, partial(_predict, model), probe, torch.float32)
    except UnsupportedModel as error:
        raise UnsupportedModel(f"cannot import {describe(model)}: {error}") from error
    return reading


def _path(layer: keras.Operation) -> Iterator[keras.Operation]:
    """The layers in the order in which they run, with nested models opened."""
    if not isinstance(layer, keras.Model):
        yield layer
        return
    if type(layer) is keras.Sequential:
        parts = layer.layers
    elif isinstance(layer, keras.Function) and type(layer).__module__.startswith("keras."):
        parts = _functional_path(layer)
    else:
        raise UnsupportedModel(
            f"{type(layer).__name__} is a subclass, whose call cannot be read: "
            "put its layers in a keras.Sequential"
        )
    for part in parts:
        yield from _path(part)


def _functional_path(model: keras.Model) -> list[keras.Operation]:
    """Follows the calls back from the output, since `model.layers` lists a shared layer once."""
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise UnsupportedModel(
            f"it has {len(model.inputs)} inputs and {len(model.outputs)} outputs, "
            "and a network one of each"
        )
    path, tensor = [], model.outputs[0]
    while tensor is not model.inputs[0]:
        layer, call, _ = tensor._keras_history
        arguments = layer._inbound_nodes[call].arguments
        if len(arguments.keras_tensors) != 1:
            raise UnsupportedModel(
                f"{describe(layer)} takes {len(arguments.keras_tensors)} tensors, "
                "and a network is one chain of layers"
            )
        for name in ("training", "mask", "initial_state"):
            if (value := arguments.kwargs.get(name)) is not None and value is not False:
                raise UnsupportedModel(f"{describe(layer)} is called with {name}=: leave it out")
        path.append(layer)
        (tensor,) = arguments.keras_tensors
    return path[::-1]


def _input_sizes(model: keras.Model, window: int | None) -> list[int]:
    """The input's shape without the batch."""
    if not hasattr(model, "inputs"):
        raise UnsupportedModel("it has no input shape yet: start it with keras.Input, or fit it")
    shape = model.inputs[0].shape
    if len(shape) not in (2, 3) or None in shape[2:]:
        raise UnsupportedModel(
            f"its input must be [batch, window] or [batch, window, channels], got {list(shape)}"
        )
    if shape[1] is None and window is None:
        raise UnsupportedModel("its input has any number of steps: pass window= to choose one")
    if shape[1] is not None and window not in (None, shape[1]):
        raise InputError(f"{window=}, but the model takes {shape[1]} steps: leave window out")
    return [check_int("window", shape[1] or window, 1, MAX_WINDOW), *shape[2:]]


def _dtype(layers: list[keras.Operation]) -> torch.dtype:
    weighted = [layer for layer in layers if isinstance(layer, keras.Layer) and layer.weights]
    policies = sorted({layer.dtype_policy.name for layer in weighted}) or [keras.config.floatx()]
    if len(policies) > 1 or policies[0] not in _DTYPES:
        raise UnsupportedModel(
            f"its layers compute in {' and '.join(policies)}, and a network in float32 or float64"
        )
    return _DTYPES[policies[0]]


def _predict(model: keras.Model, x: Tensor) -> Tensor:
    # A model may take and give its one tensor inside a list or a dict.
    nested = model.input if isinstance(model, keras.Function) else model.inputs[0]
    y = model(keras.tree.map_structure(lambda _: x.numpy(), nested), training=False)
    return as_tensor(keras.tree.flatten(y)[0])

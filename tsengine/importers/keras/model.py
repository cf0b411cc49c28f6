"""Traces a Keras model's stand-in, and verifies the result against the model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import torch
from torch import Tensor

from tsengine.backends.torch_private import tree_leaves
from tsengine.engine.origin import keras_layers, keras_tensor, keras_tensors, keras_variables
from tsengine.errors import InputError, check_int, prefixed
from tsengine.importers.errors import Call, UnsupportedModel
from tsengine.importers.global_state import isolated
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.keras.precision import backend_without_tf32
from tsengine.importers.keras.stand_in import StandIn, describe, is_inspectable, trainable_ids
from tsengine.importers.keras.structures import leaves, map_leaves
from tsengine.importers.layout import InputLayout, Layout
from tsengine.importers.reader import read_model
from tsengine.importers.trace.index import BATCH
from tsengine.importers.trace.tracer import Tracer
from tsengine.importers.verify import Original, check_branches, perturbed, verify
from tsengine.layers.architecture import Role
from tsengine.layers.limits import MAX_WINDOW

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


def import_model(
    model: keras.Model, window: int | None, call: Call | None, roles: Sequence[Role] | None
) -> ImportedModel:
    if window is not None:
        check_int("window", window, 1, MAX_WINDOW)
    refusing = partial(prefixed, f"cannot import {describe(model)}", UnsupportedModel)
    with refusing():
        shapes, dtype = _input_shapes(model, window), _dtype(model)
    first = shapes[0]
    if window not in (None, first[0]):
        raise InputError(f"{window=}, but the model takes {first[0]} steps: leave window out")
    layout: Layout = "BTC" if len(first) == 2 else "BC" if len(roles or ()) == first[0] else "BT"
    stand_ins: list[StandIn] = []

    def trace(tracer: Tracer, inputs: list[Tensor]) -> object:
        stand_ins.append(stand_in := StandIn(model, tensors, tracer))
        with tracer.recording():
            return _called(partial(stand_in.run, model), call, inputs)

    def original(inputs: list[Tensor]) -> Tensor:
        results = tree_leaves(_called(partial(_predict, model), call, inputs))
        forecast: Tensor = results[0]
        return forecast

    with refusing():
        zeros = [torch.zeros(BATCH, *shape, dtype=dtype, device="cpu") for shape in shapes]
        inputs = InputLayout.of(zeros, layout, roles)
        _build_late_layers(model, zeros)
        tensors = keras_tensors(model)
        device = next((tensor.device for tensor in tensors.values()), zeros[0].device)
        with isolated(device), backend_without_tf32():
            probe = inputs.join(zeros, BATCH).to(device)
            # Keras rounds float64 products to float32 on some backends.
            imported = replace(read_model(trace, [(inputs, probe)]), precision=torch.float32)
            verify(imported, original, probe)
            if stand_ins[-1].ran_keras_code:
                check_branches(imported, original, probe)
                _verify_perturbed(imported, original, probe, model)
    return imported


def _verify_perturbed(
    imported: ImportedModel, original: Original, probe: Tensor, model: keras.Model
) -> None:
    variables, trainable = keras_variables(model), trainable_ids(model)
    own = {name: keras_tensor(x) for name, x in variables.items() if id(x) in trainable}
    moved = perturbed(imported, own)
    with keras.StatelessScope([(variables[name], value) for name, value in moved.items()]):
        verify(imported.reading_from(moved), original, probe)


def _called(model: Call, call: Call | None, inputs: list[Tensor]) -> Any:
    def unwrapped(x: Any) -> Any:
        """Whether Keras gives a lone output in its list depends on its version."""
        y = model(x)
        return y[0] if isinstance(y, list | tuple) and len(y) == 1 else y

    return call(unwrapped, *inputs) if call else unwrapped(inputs if inputs[1:] else inputs[0])


def _build_late_layers(model: keras.Model, zeros: list[Tensor]) -> None:
    """The parts of a custom layer may get their weights only in the model's first call."""
    layers = keras_layers(model)
    is_stateful = any(getattr(layer, "stateful", False) for layer in layers)
    if not (is_stateful or all(layer.built for layer in layers)):
        with isolated(zeros[0].device):
            _predict(model, zeros)


def _input_shapes(model: keras.Model, window: int | None) -> list[list[int]]:
    """Of the window and of any known inputs after it, without the batch."""
    if not is_inspectable(model):
        raise UnsupportedModel(
            f"{type(model).__name__} is a subclass, which has no input shape: "
            "wrap it, as in keras.Sequential([keras.Input(shape), model])"
        )
    try:
        shapes = [list(x.shape) for x in model.inputs]
    except (AttributeError, ValueError):  # which of them depends on the version of Keras
        raise UnsupportedModel("it has no input shape yet: add a keras.Input, or fit it") from None
    if len(shapes) > 2:
        raise UnsupportedModel(
            f"it has {len(shapes)} inputs, but a network takes a window, and known inputs after it"
        )
    if len(shapes[0]) > 1 and shapes[0][1] is None:
        if window is None:
            raise UnsupportedModel("its input has any number of steps: pass window= to choose one")
        shapes[0][1] = window
    for shape in shapes:
        if len(shape) not in (2, 3) or None in shape[1:]:
            raise UnsupportedModel(
                f"its input must be [batch, steps] or [batch, steps, channels], got {shape}"
            )
        check_int("window", shape[1], 1, MAX_WINDOW)
    return [shape[1:] for shape in shapes]


def _dtype(model: keras.Model) -> torch.dtype:
    layers = keras_layers(model)
    weighted = [one for one in layers if one.weights and not isinstance(one, keras.Model)]
    policies = sorted({layer.dtype_policy.name for layer in weighted}) or [keras.config.floatx()]
    if len(policies) > 1 or policies[0] not in _DTYPES:
        raise UnsupportedModel(
            f"its layers compute in {' and '.join(policies)}, but must all be float32 or float64"
        )
    return _DTYPES[policies[0]]


def _predict(model: keras.Model, inputs: Any) -> Any:
    """The model on torch tensors. It may take them in lists and dicts."""
    arrays = iter([keras.ops.convert_to_tensor(x.numpy(force=True)) for x in leaves(inputs)])
    structure = model.input if isinstance(model, keras.Function) else None
    result = model(map_leaves(lambda _: next(arrays), structure), training=False)
    return map_leaves(keras_tensor, result)

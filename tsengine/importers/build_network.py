"""Builds a `Network` from an imported model and the user's scalers."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from tsengine.engine import Network
from tsengine.engine.origin import Framework, Origin, checksum
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.imported_model import ImportedModel, ImportedWeight
from tsengine.importers.scalers import Scaler, center_and_scale
from tsengine.layers import Add, Architecture, Layer, Multiply, Scale, Unscale, Weight
from tsengine.layers.architecture import Role

Weighted = tuple[Layer, Mapping[str, ImportedWeight]]

_SHOWN = 8  # values of a forecast, in an error


def build_network(
    model: ImportedModel,
    framework: Framework,
    tensors: Mapping[str, Tensor],
    parameters: Collection[str],
    scaler: Scaler | None,
    target_scaler: Scaler | None,
    roles: Sequence[Role] | None,
) -> Network:
    """`tensors` are all of the model's, and `parameters` names those that any instance has."""
    window, channels, ahead = model.inputs.window, model.inputs.channels, model.inputs.future_steps
    unscaled = Architecture(window, model.graph.layers, channels, roles, ahead)
    targets, outputs = len(unscaled.graph.targets), unscaled.outputs
    _check_axes(model, targets)
    _check_residual(model, unscaled)

    layers: list[Weighted] = list(zip(model.graph.layers, model.layer_weights, strict=True))
    if target_scaler is not None:
        center, scale = center_and_scale(
            "target_scaler", target_scaler, (targets or outputs, outputs)
        )
        for merge, term in ((Multiply, scale), (Add, center)):
            values = torch.from_numpy(np.resize(term, outputs))  # repeated for each step
            layers.append((Weight(outputs, frozen=True), {"weight": ImportedWeight(values, ())}))
            layers.append((merge(inputs=[-2, -1]), {}))
    if scaler is not None:
        layers.insert(0, (Scale(*center_and_scale("scaler", scaler, (channels,))), {}))
        layers += [(Unscale(), {})] * (target_scaler is None)

    specs, roles = [layer for layer, _ in layers], unscaled.roles
    network = Network(
        window, specs, channels=channels, roles=roles, future_steps=ahead, dtype=model.dtype
    )
    pieces = []
    for position, (_, weights) in enumerate(layers):
        for name, (value, own) in weights.items():
            network.layer_weights(position)[name].copy_(value)
            offset = network.architecture.graph.layer_parameters[position][name].offset
            pieces += [piece._replace(offset=offset + piece.offset) for piece in own]
    listed = {*parameters, *(piece.tensor for piece in pieces)}
    listed.update(magnitude for magnitude, _ in model.weight_norms.values())
    network.origin = Origin(
        framework,
        {name: tuple(x.shape) for name, x in tensors.items() if name in listed},
        tuple(pieces),
        model.weight_norms,
        model.computed,
        {name: checksum(x) for name, x in tensors.items() if name in model.assumed},
    )
    return network


def _check_residual(model: ImportedModel, architecture: Architecture) -> None:
    """A forecast that adds a channel is one of that channel, unless that is known in advance."""
    added, roles, targets = model.added_channels, architecture.roles, architecture.graph.targets
    if roles is None or any(roles[channel] == "future" for channel in added):
        return
    if any(channel != target for channel, target in zip(added, cycle(targets))):
        raise UnsupportedModel(
            f"the model adds channels {list(added[:_SHOWN])} of its input to the first values of "
            f"its forecast, but the targets are {list(targets)}, step after step, so a rollout "
            "would misread it. Pass roles= with 'target' for just the channels that it adds, or "
            "call= to give the forecast as [batch, steps, targets]"
        )


def _check_axes(model: ImportedModel, targets: int) -> None:
    """Checks that a rollout will interpret the model's output as the model means it."""
    shape = model.output.apply(torch.empty(model.graph.output_size(1), device="meta")).shape
    axes = [size for size in shape if size > 1]
    if targets and model.graph.output.flat and len(axes) > 1:
        time_last = model.inputs.layout == "BCT" and axes[0] == targets
        if time_last or axes[-1] != targets:
            raise UnsupportedModel(
                f"the model gives {axes} values for each sequence, which a rollout would misread: "
                f"a forecast of several steps must be [batch, steps, {targets} targets]. "
                "Pass roles= if the targets are others, or call= to pick the forecast or to give "
                "it step after step, as in call=lambda m, x: m(x).mT.flatten(1)"
            )

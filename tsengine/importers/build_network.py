"""Builds a `Network` from an imported model and the user's scalers."""

from collections.abc import Sequence

import numpy as np
import torch

from tsengine.engine import Network
from tsengine.errors import InputError
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.folding import fold_into_previous
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.scalers import Scaler, center_and_scale
from tsengine.importers.traced_value import WeightedLayer
from tsengine.layers import Architecture, Scale, Unscale
from tsengine.layers.architecture import Role


def build_network(
    model: ImportedModel,
    scaler: Scaler | None,
    target_scaler: Scaler | None,
    roles: Sequence[Role] | None,
) -> Network:
    window, channels, _ = model.chain.input
    values = (block.value.detach().cpu() for block in model.blocks)
    layers = tuple(
        WeightedLayer(stage.layer, {name: next(values) for name in stage.parameters})
        for stage in model.chain.stages
    )
    unscaled = Architecture(window, [weighted.layer for weighted in layers], channels, roles)
    _check_targets(model, unscaled.chain.targets)

    if target_scaler is not None:
        widths = (len(unscaled.chain.targets) or unscaled.outputs, unscaled.outputs)
        center, scale = (
            torch.from_numpy(np.resize(term, unscaled.outputs))  # repeated for each step
            for term in center_and_scale("target_scaler", target_scaler, widths)
        )
        layers = fold_into_previous(layers, scale, center)
    if scaler is not None:
        first = WeightedLayer(Scale(*center_and_scale("scaler", scaler, (channels,))))
        last = (WeightedLayer(Unscale()),) if target_scaler is None else ()
        layers = (first, *layers, *last)

    specs = [weighted.layer for weighted in layers]
    network = Network(window, specs, channels=channels, roles=roles, dtype=model.dtype)
    for position, weighted in enumerate(layers):
        for name, value in weighted.weights.items():
            network.layer_weights(position)[name].copy_(value)
    return network


def _check_targets(model: ImportedModel, targets: tuple[int, ...]) -> None:
    """Checks that a rollout will interpret the model's output as the model means it."""
    if model.chain.targets not in ((), targets):
        raise InputError(
            f"the model adds channels {list(model.chain.targets)} of its input to its forecast, "
            f"but the targets are {list(targets)}: pass roles= with 'target' for just those it adds"
        )
    axes = [size for size in model.output.shape if size > 1]
    if targets and model.chain.output.flat and len(axes) > 1:
        time_last = model.layout == "BCT" and axes[0] == len(targets)
        if time_last or axes[-1] != len(targets):
            raise UnsupportedModel(
                f"the model gives {axes} values for each sequence, which a rollout would misread: "
                f"a forecast of several steps must be [batch, steps, {len(targets)} targets]"
            )

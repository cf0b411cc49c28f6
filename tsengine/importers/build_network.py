"""A reading as a `Network`, between the user's scalers."""

from collections.abc import Sequence

import numpy as np
import torch

from tsengine.engine import Network
from tsengine.errors import InputError
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.folding import fold_back
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.scalers import Scaler, center_and_scale
from tsengine.importers.traced_value import WeightedLayer
from tsengine.layers import Architecture, Scale, Unscale
from tsengine.layers.architecture import Role


def build_network(
    reading: ImportedModel,
    scaler: Scaler | None,
    target_scaler: Scaler | None,
    roles: Sequence[Role] | None,
) -> Network:
    window, channels, _ = reading.chain.input
    values = (block.value.detach().cpu() for block in reading.blocks)
    layers = tuple(
        WeightedLayer(stage.layer, {name: next(values) for name in stage.parameters})
        for stage in reading.chain.stages
    )
    bare = Architecture(window, [filled.layer for filled in layers], channels, roles)
    _check_targets(reading, bare.chain.targets)

    if target_scaler is not None:
        widths = (len(bare.chain.targets) or bare.outputs, bare.outputs)
        center, scale = (
            torch.from_numpy(np.resize(term, bare.outputs))  # the same again for each step
            for term in center_and_scale("target_scaler", target_scaler, widths)
        )
        layers = fold_back(layers, scale, center)
    if scaler is not None:
        opening = WeightedLayer(Scale(*center_and_scale("scaler", scaler, (channels,))))
        closing = (WeightedLayer(Unscale()),) if target_scaler is None else ()
        layers = (opening, *layers, *closing)

    descriptions = [filled.layer for filled in layers]
    network = Network(window, descriptions, channels=channels, roles=roles, dtype=reading.dtype)
    for position, filled in enumerate(layers):
        for name, value in filled.weights.items():
            network.layer_weights(position)[name].copy_(value)
    return network


def _check_targets(reading: ImportedModel, targets: tuple[int, ...]) -> None:
    """The model's result means what a rollout will take it to mean."""
    if reading.chain.targets not in ((), targets):
        raise InputError(
            f"the model adds channels {list(reading.chain.targets)} of its input to its forecast, "
            f"but the targets are {list(targets)}: pass roles= with 'target' for just those it adds"
        )
    axes = [size for size in reading.output.shape if size > 1]
    if targets and reading.chain.output.flat and len(axes) > 1:
        time_last = reading.layout == "BCT" and axes[0] == len(targets)
        if time_last or axes[-1] != len(targets):
            raise UnsupportedModel(
                f"the model gives {axes} values for each sequence, which a rollout would misread: "
                f"a forecast of several steps must be [batch, steps, {len(targets)} targets]"
            )

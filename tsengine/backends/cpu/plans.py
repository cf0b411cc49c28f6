"""Describes a chain to the C++ kernels."""

from dataclasses import replace
from functools import lru_cache

from tsengine.backends.cpu._kernels import ChainPlan, LayerPlan
from tsengine.layers import Activate, AvgPool, Chain, Conv1d, Dense, Layer
from tsengine.layers.chain import Stage
from tsengine.layers.sliding import Sliding

# The derivative of these follows from their output, so a layer applies them in place.
_FUSED = ("relu", "tanh", "sigmoid", None)
_Number = int | float | None


@lru_cache(maxsize=256)
def plan(chain: Chain) -> ChainPlan:
    steps, channels, _ = chain.input
    layers = [part for stage in chain.stages for part in _unfuse(stage.layer)]
    return ChainPlan(
        steps=steps,
        channels=channels,
        targets=chain.targets,
        outputs=chain.output.width,
        parameter_count=chain.parameter_count,
        state_size=chain.state_size,
        layers=list(map(_layer_plan, Chain(steps, channels, layers, chain.targets).stages)),
    )


def _unfuse(layer: Layer) -> list[Layer]:
    """The layer as the kernels run it: an activation that cannot be fused comes after it."""
    if not isinstance(layer, Dense | Conv1d) or layer.activation in _FUSED:
        return [layer]
    activate = Activate(layer.activation)
    if isinstance(layer, Conv1d) and layer.pool > 1:
        return [replace(layer, activation=None, pool=1), activate, AvgPool(layer.pool)]
    return [replace(layer, activation=None), activate]


def _layer_plan(stage: Stage) -> LayerPlan:
    layer = stage.layer
    numbers = {name: v or 0 for name, v in layer.options.items() if isinstance(v, _Number)}
    if isinstance(layer, Sliding):
        numbers["before"], numbers["after"] = layer.pads
    blocks = {
        name: (stage.offsets[name], block.shape[0], block.size // block.shape[0])
        for name, block in stage.parameters.items()
    }
    return LayerPlan(layer.kind, layer.options.get("activation") or "none", numbers, blocks)

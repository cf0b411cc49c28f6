"""Describes a chain and a recipe to the C++ kernels."""

import sys
from dataclasses import replace
from functools import lru_cache

from tsengine.backends import training
from tsengine.backends.cpu._kernels import ChainPlan, LayerPlan, Recipe
from tsengine.layers import Activate, AvgPool, Chain, Conv1d, Dense, Layer
from tsengine.layers.chain import Stage
from tsengine.layers.sliding import Sliding

# The derivative of these follows from their output, so a layer applies them in place.
_FUSED = ("relu", "tanh", "sigmoid", None)


@lru_cache(maxsize=256)
def plan(chain: Chain) -> ChainPlan:
    steps, channels, _ = chain.input
    layers = [part for stage in chain.stages for part in _parts(stage.layer)]
    stages = Chain(steps, channels, layers, chain.targets).stages
    sizes = (chain.output.width, chain.parameter_count, chain.state_size)
    return ChainPlan(steps, channels, chain.targets, *sizes, [_describe(stage) for stage in stages])


def _parts(layer: Layer) -> list[Layer]:
    """The layer as the kernels run it: an activation that cannot be fused comes after it."""
    if not isinstance(layer, Dense | Conv1d) or layer.activation in _FUSED:
        return [layer]
    activate = Activate(layer.activation)
    if isinstance(layer, Conv1d) and layer.pool > 1:
        return [replace(layer, activation=None, pool=1), activate, AvgPool(layer.pool)]
    return [replace(layer, activation=None), activate]


def _describe(stage: Stage) -> LayerPlan:
    layer = stage.layer
    numbers = {name: v for name, v in layer.options.items() if isinstance(v, int | float)}
    if isinstance(layer, Sliding):
        numbers["before"], numbers["after"] = layer.pads
    blocks = {
        name: (stage.offsets[name], block.shape[0], block.size // block.shape[0])
        for name, block in stage.parameters.items()
    }
    return LayerPlan(layer.kind, layer.options.get("activation") or "none", numbers, blocks)


def recipe(given: training.TrainOptions) -> Recipe:
    return Recipe(
        given.periods,
        given.steps or 0,
        given.steps_per_period or 0,
        given.batch_size or sys.maxsize,
        given.patience or 0,
        bool(given.shuffle),
        given.shuffle is True,
        given.reduction == "sum",
        given.loss,
        given.optimizer,
        given.schedule,
        given.delta,
        given.quantile,
        given.lr,
        given.eps,
        given.momentum,
        given.weight_decay,
        given.clip or 0.0,
        given.betas,
    )

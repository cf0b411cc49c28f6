"""The C++ side reads arguments, options and weights by name."""

import dataclasses
import types

import pytest
import torch

import tsengine as te
from tsengine import layers
from tsengine.backends.base import NO_STATE, RolloutCall
from tsengine.backends.cpu import _kernels, plans
from tsengine.backends.passes import Program
from tsengine.ops.rollout import ARGUMENTS
from tsengine.ops.rollout_shape_checks import check_shapes

KERNELS = _kernels.IsaKernels(isa="baseline")
MODELS = {"threads": 1, "model_index": None, "series_order": None}


def run_layer(kind, numbers, parameters):
    wiring = {"sources": [0], "reads_input": True, "trainable": False, "last_reader": 2, "lead": 0}
    options = {"words": {"activation": "none"}, "numbers": numbers, "parameters": parameters}
    layer = _kernels.LayerPlan(kind=kind, steps=1, width=1, **wiring, **options)
    sizes = dict.fromkeys(["window", "channels", "outputs", "parameter_count"], 1)
    sizes |= dict.fromkeys(["future_steps", "fixed_count", "state_size"], 0)
    plan = _kernels.GraphPlan(targets=[0], known=[], past_only=[], layers=[layer], **sizes)
    x, y = torch.full((1, 1, 1), 3.0), torch.empty(1, 1, 1)
    states = {"initial": NO_STATE, "final": NO_STATE}
    KERNELS.forward(
        y=y, x=x, weights=torch.full((1, 1), 2.0), plan=plan, saved=None, **states, **MODELS
    )
    return y.item()


def test_a_misspelt_option_raises():
    others = {"stride": [2], "pads": [1, 0]}
    assert run_layer("AvgPool", {"size": [2]} | others, {}) == 1.5
    with pytest.raises(ValueError, match="AvgPool has no option size"):
        run_layer("AvgPool", {"sizes": [2]} | others, {})


def test_a_misspelt_weight_raises():
    weight = _kernels.Parameter(0, 1, 1)
    assert run_layer("Dense", {}, {"weight": weight}) == 6
    with pytest.raises(ValueError, match="Dense has no parameter weight"):
        run_layer("Dense", {}, {"weights": weight})


def test_the_rollout_schema_is_that_of_its_dataclass():
    assert [one.name for one in torch.ops.tsengine.rollout.default._schema.arguments] == ARGUMENTS


@pytest.mark.parametrize("name", sorted({*ARGUMENTS} - {"history", "weights", "spec", "local"}))
def test_the_kernel_reads_each_rollout_argument_by_name(name):
    network = te.Network(2, [layers.Flatten(), layers.Dense(1)])
    call = check_shapes(RolloutCall(torch.ones(1, 2), network.weights, network.spec, 3))
    others = {field.name: getattr(call, field.name) for field in dataclasses.fields(call)}
    del others[name]
    plan = plans.plan(Program(call.graph))
    with pytest.raises(AttributeError, match=name):
        _kernels.Rollout(KERNELS, plan, None, types.SimpleNamespace(**others), None)

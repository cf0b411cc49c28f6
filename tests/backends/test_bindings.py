"""The C++ side reads arguments, options and weights by name."""

import dataclasses
import types

import pytest
import torch

import tsengine as te
from tsengine import layers
from tsengine.backends.base import NO_STATE, RolloutCall
from tsengine.backends.cpu import _kernels, plans
from tsengine.ops.rollout import ARGUMENTS
from tsengine.ops.rollout_shape_checks import check_shapes

KERNELS = _kernels.IsaKernels(isa="baseline")
MODELS = {"threads": 1, "model_index": None, "series_order": None}


def run_layer(kind, options, parameters):
    layer = _kernels.LayerPlan(kind=kind, activation="none", options=options, parameters=parameters)
    sizes = {"steps": 1, "channels": 1, "outputs": 1, "parameter_count": 1, "state_size": 0}
    plan = _kernels.GraphPlan(targets=[0], layers=[layer], **sizes)
    x, y = torch.full((1, 1, 1), 3.0), torch.empty(1, 1, 1)
    states = {"initial": NO_STATE, "final": NO_STATE}
    KERNELS.forward(y=y, x=x, weights=torch.full((1, 1), 2.0), plan=plan, **states, **MODELS)
    return y.item()


def test_a_misspelt_option_raises():
    assert run_layer("Skip", {"lag": 1}, {}) == 6
    with pytest.raises(ValueError, match="Skip has no option lag"):
        run_layer("Skip", {"lags": 1}, {})


def test_a_misspelt_weight_raises():
    assert run_layer("Dense", {}, {"weight": (0, 1, 1)}) == 6
    with pytest.raises(ValueError, match="Dense has no parameter weight"):
        run_layer("Dense", {}, {"weights": (0, 1, 1)})


def test_the_rollout_schema_is_that_of_its_dataclass():
    assert [one.name for one in torch.ops.tsengine.rollout.default._schema.arguments] == ARGUMENTS


@pytest.mark.parametrize("name", sorted({*ARGUMENTS} - {"weights", "spec", "model_index"}))
def test_the_kernel_reads_each_rollout_argument_by_name(name):
    network = te.Network(2, [layers.Flatten(), layers.Dense(1)])
    call = check_shapes(RolloutCall(torch.ones(1, 2), network.weights, network.spec, 3))
    others = {field.name: getattr(call, field.name) for field in dataclasses.fields(call)}
    del others[name]
    models = MODELS | {"plan": plans.plan(call.graph), "weights": call.weights}
    with pytest.raises(AttributeError, match=name):
        KERNELS.rollout(call=types.SimpleNamespace(**others), out=torch.empty(1, 3), **models)

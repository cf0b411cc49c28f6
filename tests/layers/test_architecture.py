import json

import numpy as np
import pytest

from tests.graphs.forecasters import random_network
from tests.strategies import draws
from tsengine import layers
from tsengine.layers import Architecture, Conv1d, Dense, Last, Normalize, Scale, Skip, Unscale
from tsengine.layers.architecture import parse


def test_shapes_and_the_weight_layout():
    convolutions = [Conv1d(32, 3, "relu", 1, 3), Conv1d(64, 2, "relu", 1, 3)]
    graph = Architecture(6, [*convolutions, layers.Flatten(), Dense(32), Dense(1)]).graph
    assert [shape[:2] for shape in graph.layer_shapes] == [
        (2, 32),
        (1, 64),
        (1, 64),
        (1, 32),
        (1, 1),
    ]
    offsets = {name: block.offset for name, block in graph.layer_parameters[1].items()}
    assert offsets == {"weight": 128, "bias": 128 + 4096}
    assert graph.parameter_count == 6401


def test_causal_padding_keeps_the_length():
    layer = Conv1d(2, 3, padding="causal", dilation=4)
    assert layer == Conv1d(2, 3, padding=(8, 0), dilation=4)
    assert Architecture(5, [layer]).graph.output.steps == 5


def test_the_spec_round_trips():
    for network in map(random_network, draws("spec", 100)):
        inputs = {"roles": network.roles, "future_steps": network.future_steps}
        assert Architecture(network.window, network.layers, **inputs).spec == network.spec


def test_a_corrupted_spec_is_rejected_or_valid():
    junk = [None, -1, 0, 10**30, 1.5, "x", [], [[]], {}, True, float("nan")]
    for rng in draws("corrupted spec", 100):
        fields = json.loads(random_network(rng).spec)
        place = rng.choice([fields, *fields["layers"]])
        place[rng.choice([*place, "extra"])] = rng.choice(junk)
        try:
            outcome = parse(json.dumps(fields)).spec
        except ValueError as error:
            outcome = str(error)
        assert outcome.startswith("not a network description") or parse(outcome).spec == outcome


def test_tied_layers_have_one_set_of_weights_and_frozen_ones_come_first():
    graph = Architecture(3, [Dense(1), Dense(1, tied_to=0), Dense(2, frozen=["bias"])]).graph
    assert graph.layer_parameters[0] == graph.layer_parameters[1]
    assert (graph.parameter_count, graph.fixed_count) == (6, 2)
    assert graph.layer_parameters[2]["bias"].offset == 0


def test_a_constant_may_be_an_array():
    assert layers.Constant(np.arange(3)) == layers.Constant(range(3)) == layers.Constant([0, 1, 2])


def joined(layer):
    return Architecture(3, [Dense(2), Dense(4), layer])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Architecture(8193, [Last()]), ValueError, "window is limited to 8,192"),
        (lambda: Architecture(0, [Last()]), ValueError, "window must be at least 1"),
        (lambda: Architecture(3, []), ValueError, "number of layers must be at least 1"),
        (lambda: Architecture(3, [Dense(1)] * 2049), ValueError, "limited to 2,048"),
        (lambda: Architecture(3, [Dense]), TypeError, "layers must come from tsengine.layers"),
        (lambda: Architecture(3, [layers.Layer()]), TypeError, "must come from tsengine.layers"),
        (lambda: Dense(4097), ValueError, "units is limited to 4,096"),
        (lambda: Dense(2.5), TypeError, "units must be an integer"),
        (lambda: Dense(2, "swish"), ValueError, "activation must be one of"),
        (lambda: layers.RNN(2, "sigmoid"), ValueError, "activation must be one of"),
        (lambda: layers.MaxPool(2, padding=2), ValueError, "padding is limited to 1"),
        (lambda: Normalize(epsilon=0), ValueError, "epsilon"),
        (lambda: Architecture(3, [Last(), layers.GRU(2)]), ValueError, "needs a time axis"),
        (lambda: Architecture(3, [Conv1d(1, 3, pool=2)]), ValueError, "at least 4 steps, got 3"),
        (lambda: Architecture(3, [Dense(1), Scale()]), ValueError, "before other layers"),
        (
            lambda: Architecture(3, [Normalize(), Unscale()]),
            ValueError,
            "last open scaling",
        ),
        (lambda: Architecture(3, [Scale(scale=0)]), ValueError, "has a zero"),
        (lambda: Architecture(3, [Scale([1, 2])]), ValueError, "2 values for 1 channels"),
        (lambda: Architecture(3, [Normalize(4)]), ValueError, "past the window"),
        (lambda: Architecture(3, [Last(), Skip(4)]), ValueError, "past the window"),
        (lambda: Architecture(3, [Skip()]), ValueError, "put Flatten, Last or Mean before it"),
        (lambda: Architecture(3, [Last(), Dense(1), Skip()], 2), ValueError, "what each channel"),
        (lambda: Architecture(3, [Last()], 2, ["target"]), ValueError, "1 entries for 2 channels"),
        (lambda: Architecture(3, [Last()], 1, ["past"]), ValueError, "at least one 'target'"),
        (lambda: Architecture(3, [Last()], 1, ["y"]), ValueError, "each of roles must be one of"),
        (lambda: Architecture(3, [Last()], future_steps=1), ValueError, "role 'future'"),
        (lambda: Architecture(3, [Dense(1, name="input")]), ValueError, "is taken"),
        (lambda: Architecture(3, [Dense(1, frozen=["b"])]), ValueError, "no weight 'b' to freeze"),
        (lambda: Architecture(3, [layers.Add()]), ValueError, "2 or more input.* got 1"),
        (lambda: joined(layers.Add(inputs=[0, 1])), ValueError, r"layers\[2\]: cannot add"),
        (lambda: joined(layers.Concatenate("time", inputs=[0, 1])), ValueError, "must match"),
        (lambda: joined(layers.MatMul(inputs=[0, 1])), ValueError, "cannot multiply"),
        (lambda: joined(layers.GRU(2, inputs=[1, 0])), ValueError, "initial state"),
        (lambda: Architecture(3, [layers.Slice(2, 1)]), ValueError, "leaves nothing"),
        (lambda: Architecture(3, [layers.Reshape(2, 2)]), ValueError, "needs 4 values"),
        (lambda: Architecture(3, [layers.Repeat(2)]), ValueError, "repeats one step"),
        (lambda: joined(layers.Embedding(3, 2)), ValueError, "reads one channel"),
        (lambda: joined(Dense(2, inputs="input", tied_to=0, frozen=True)), ValueError, "freeze it"),
        (lambda: layers.Constant(float("nan")), ValueError, "none of them NaN"),
        (lambda: Architecture(3, [Last(), layers.Slice(-1)]), ValueError, "needs a time axis"),
        (lambda: Architecture(3, [Last(), layers.Reduce("sum")]), ValueError, "needs a time axis"),
        (lambda: Architecture(3, [Last(), layers.Softmax("time")]), ValueError, "a time axis"),
        (lambda: layers.LayerNorm(64), ValueError, "takes its width from its input"),
        (lambda: layers.LayerNorm(-0.1), ValueError, "epsilon must be at least 0"),
        (lambda: layers.Weight(2, spread=-1), ValueError, "spread must be at least 0"),
        (lambda: layers.Gather((0, 0, 1, 2)), ValueError, "a list of one or more runs"),
        (lambda: Dense(1, frozen="bias"), TypeError, "a list of names"),
        (lambda: Dense(1, inputs=1.5), TypeError, "unless it is a name"),
    ],
)
def test_invalid_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()

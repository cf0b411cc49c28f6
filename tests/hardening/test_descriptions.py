"""The JSON text of a network, as the ops get it."""

import json

import pytest
import torch

import tsengine as te
from tests.graphs.forecasters import random_network
from tests.hardening.calls import ARCHITECTURES, SERIES, Calls
from tests.hardening.fuzzing import attempt, cases, mutate_json
from tests.parity import by_reference, largest
from tests.strategies import some_passes
from tsengine.layers.architecture import parse

pytestmark = pytest.mark.usefixtures("little_memory")
OPS = torch.ops.tsengine


def sound_description(rng):
    source = rng.choice(ARCHITECTURES) if rng.random() < 0.4 else random_network(rng)
    return json.loads(source.spec)


def mutated(rng):
    document = sound_description(rng)
    layers, kind = document["layers"], rng.random()
    position = rng.randrange(len(layers))
    if kind < 0.1:
        layers.insert(position, layers.pop(rng.randrange(len(layers))))
    elif kind < 0.25:
        layers[position] = rng.choice(sound_description(rng)["layers"])
    elif kind < 0.35:
        del layers[position + 1 :]
    elif kind < 0.6:  # to any layer: itself, a later one, or none
        references = ["input", "future", *range(-len(layers), len(layers) + 1), *range(position)]
        inputs = layers[position].setdefault("inputs", [-1])
        inputs[rng.randrange(len(inputs))] = rng.choice(references)
    elif kind < 0.65:
        layers[position]["tied_to"] = rng.randrange(len(layers))
    else:
        mutate_json(rng, rng.choice([document, layers[position]]))
    return json.dumps(document)


def assert_as_the_reference(rng, op, **call):
    """Where that is finite: a mutation can take a root or a logarithm out of its domain."""
    expected = by_reference(attempt, op, **call)
    for passes in (None, some_passes(rng)):
        with te.backend("cpu", isa=rng.choice(te.instruction_sets()), passes=passes):
            got = attempt(op, **call)
        if isinstance(expected, Exception):
            assert str(got) == str(expected)
            continue
        pairs = zip(got, expected, strict=True) if type(got) is tuple else [(got, expected)]
        for one, wanted in pairs:
            if (size := largest(wanted)) < 1e30:
                torch.testing.assert_close(one, wanted, rtol=0, atol=1e-7 * (1 + size))


def check_description(rng):
    """Whether it was sound."""
    architecture = attempt(parse, mutated(rng))
    if isinstance(architecture, Exception):
        assert str(architecture).startswith("not a network description: ")
        return False
    assert parse(architecture.spec).spec == architecture.spec
    if sum(stage.output.size for stage in architecture.graph.stages) > 10**5:
        return True
    calls = Calls(rng)
    calls.dtype = torch.float64
    call = calls.backward(architecture)
    call["weights"] -= 0.3
    assert_as_the_reference(rng, OPS.backward, **call)
    del call["dy"]
    assert_as_the_reference(rng, OPS.forward, **call)
    call["history"], known = call.pop("x"), len(architecture.known)
    future = calls.rand(SERIES, 5 + architecture.future_steps, known) if known else None
    call |= {"steps": 5, "carry": rng.random() < 0.2, "future": future}
    assert_as_the_reference(rng, OPS.rollout, **call)
    return True


def test_a_mutated_description_is_refused_or_runs_as_the_reference_does(poisoned):
    assert sum(map(check_description, cases("description", 250))) > 30


@pytest.mark.parametrize(
    "layers",
    [
        "[" * 100_000,
        '[{"kind": "Activate", "activation": "relu", "slope": 1%s}]' % ("0" * 400),
        '[{"kind": "Scale", "center": 1%s}]' % ("0" * 400),
        '[{"kind": "Dense", "units": 1%s}]' % ("0" * 10_000),
    ],
    ids=["deep", "slope", "center", "digits"],
)
def test_text_that_overflows_python_is_refused(layers):
    with pytest.raises(ValueError, match="not a network description"):
        parse(f'{{"window": 3, "layers": {layers}}}')

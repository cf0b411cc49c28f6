"""The JSON text of a network, as the ops get it."""

import json

import pytest
import torch

from tests.hardening.calls import ARCHITECTURES, Calls
from tests.hardening.fuzzing import attempt, cases, mutate_json
from tests.parity import by_reference
from tsengine.layers.architecture import parse

pytestmark = pytest.mark.usefixtures("little_memory")
OPS = torch.ops.tsengine


def mutated(rng):
    document = json.loads(rng.choice(ARCHITECTURES).spec)
    layers, kind = document["layers"], rng.random()
    if kind < 0.3:
        layers.insert(rng.randrange(len(layers)), layers.pop(rng.randrange(len(layers))))
    elif kind < 0.5:
        strangers = json.loads(rng.choice(ARCHITECTURES).spec)["layers"]
        layers[rng.randrange(len(layers))] = rng.choice(strangers)
    else:
        mutate_json(rng, document)
    return json.dumps(document)


def test_a_mutated_description_is_refused_or_runs_as_the_reference_does(poisoned):
    sound = 0
    for rng in cases("description", 300):
        architecture = attempt(parse, mutated(rng))
        if isinstance(architecture, Exception):
            assert str(architecture).startswith("not a network description: ")
            continue
        assert parse(architecture.spec).spec == architecture.spec
        calls = Calls(rng)
        calls.dtype = torch.float64
        call = calls.backward(architecture)
        if not any(abs(getattr(layer, "slope", 0)) > 100 for layer in architecture.layers):
            torch.testing.assert_close(OPS.backward(**call), by_reference(OPS.backward, **call))
        future = calls.rand(11, 3, len(architecture.known)) if architecture.known else None
        rollout = {name: call[name] for name in ("weights", "spec", "model_index")}
        rollout |= {"steps": 3, "carry": rng.random() < 0.5, "future": future}
        forecasts = attempt(OPS.rollout, call["x"], **rollout)
        assert isinstance(forecasts, ValueError) or forecasts.shape[:2] == (11, 3)
        sound += 1
    assert sound > 30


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

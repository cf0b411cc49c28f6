"""Direct calls of every op, with arguments that are wrong or extreme."""

import pytest
import torch

import tsengine as te
from tests.hardening.calls import Calls
from tests.hardening.fuzzing import attempt, cases
from tests.hardening.mutations import mutate
from tests.ops.test_library import EVERY_OP
from tsengine import memory
from tsengine.progress import reporting_to


@pytest.fixture(autouse=True)
def only_small_calls_run(little_memory, monkeypatch):
    monkeypatch.setattr(memory, "ALWAYS_FITS", 1 << 20)


class StillTraining(Exception):
    """The call is valid but long, and could be stopped."""


def stop(fraction):
    raise StillTraining


def outcome(name, call):
    try:
        with reporting_to(stop):
            return attempt(getattr(torch.ops.tsengine, name), **call)
    except StillTraining as error:
        return error


def dense(value):
    small = isinstance(value, torch.Tensor) and value.numel() < 10**6
    return value.clone(memory_format=torch.contiguous_format) if small else value


def check(name, rng):
    call = getattr(Calls(rng), name)()
    for _ in range(rng.choice([1, 1, 2, 3])):
        print(" ", mutate(rng, call))
    copy = {key: dense(value) for key, value in call.items()}
    with te.backend("cpu", isa=rng.choice(te.instruction_sets())):
        result = outcome(name, call)
        if isinstance(result, Exception):
            return False
        if not isinstance(expected := outcome(name, copy), StillTraining):
            torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
    return True


@pytest.mark.parametrize("name", EVERY_OP)
def test_a_mutated_call_is_refused_or_gives_what_dense_copies_give(poisoned, name):
    accepted = [check(name, rng) for rng in cases(name, 150)]
    assert 0.1 < sum(accepted) / len(accepted) < 0.9

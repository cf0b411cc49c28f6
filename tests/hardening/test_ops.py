"""Direct calls of every op, with arguments that are wrong or extreme."""

import pytest
import torch

import tsengine as te
from tests.hardening.calls import Calls
from tests.hardening.fuzzing import attempt, cases
from tests.hardening.spoiling import spoil
from tests.ops.test_library import EVERY_OP
from tsengine.backends import memory
from tsengine.progress import reporting_to


@pytest.fixture(autouse=True)
def only_small_calls_run(little_memory, monkeypatch):
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 1 << 20)


class StillTraining(Exception):
    """The call is sound but long, and could be stopped."""


def stop(share):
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
        print(" ", spoil(rng, call))
    copy = {key: dense(value) for key, value in call.items()}
    with te.backend("cpu", isa=rng.choice(te.instruction_sets())):
        result = outcome(name, call)
        if isinstance(result, Exception):
            return False
        if not isinstance(expected := outcome(name, copy), StillTraining):
            torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
    return True


@pytest.mark.parametrize("name", EVERY_OP)
def test_a_spoilt_call_is_refused_or_gives_what_dense_copies_give(poisoned, name):
    accepted = [check(name, rng) for rng in cases(name, 150)]
    assert 0.1 < sum(accepted) / len(accepted) < 0.9

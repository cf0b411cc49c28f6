"""A rename of torch's private APIs costs speed, and nothing else."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tsengine

ROOT = Path(__file__).parents[2]


def run_without(hidden):
    command = [sys.executable, "-m", "tests.backends.without_private_apis", hidden]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


@pytest.fixture(scope="module")
def usual():
    return run_without("nothing")


def test_this_torch_has_every_private_name(usual):
    assert usual["missing"] == []
    assert usual["kernels"] == ["region", "recurrence"]


@pytest.mark.parametrize("hidden", ["functions", "everything"])
def test_results_are_the_same_without_private_names(usual, hidden):
    report = run_without(hidden)
    assert report["digests"] == usual["digests"]
    assert report["kernels"] == ["recurrence"]
    for name in ("_assert_async", "_unsafe_view", "_pytree", "_dynamo", "_any_requires"):
        assert any(name in message for message in report["missing"])


def test_no_other_module_uses_a_private_name_of_torch():
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_[a-z]")
    sources = Path(tsengine.__file__).parent.rglob("*.py")
    users = [path for path in sources if private.search(path.read_text())]
    assert {path.name for path in users if path.parent.name != "dynamo"} <= {"torch_private.py"}

"""Every kernel compiles for real GPUs, and fits them. `compiler.py` does the work."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.gpu.cases import (
    GRAPH_PASSES,
    GRAPH_ROLLOUTS,
    KERNELS,
    OTHERS,
    REFERENCE,
    ROLLOUTS,
    SIZES,
    STAGES,
    TRAINING,
)

ROOT = Path(__file__).parents[2]
OLDEST = ROOT / ".venv" / "oldest-triton"
SHARED_MEMORY = {"sm_80": 163 << 10, "sm_86": 99 << 10, "sm_90": 227 << 10, "gfx942": 64 << 10}
# The benchmarks' shapes add minutes, which CI does not have.
SHAPES = [*ROLLOUTS, *KERNELS, *GRAPH_PASSES] if os.environ.get("TSENGINE_COMPILE_ALL") else []


def compile_cases(target, names, oldest=False):
    """The new kernels of each case. With `oldest` it is Triton 3.6 that compiles them."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_DISABLE_LINE_INFO": "1"}
    if oldest:
        environment["PYTHONPATH"] = os.pathsep.join([str(OLDEST), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "tests.gpu.compiler", target, *names]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["case"] for line in lines] == list(names)
    assert not oldest or lines[0]["triton"].startswith("3.6."), "install it with `make test`"

    cases = {line["case"]: line["kernels"] for line in lines}
    for name, kernels in cases.items():
        for kernel in kernels:
            assert kernel["shared"] <= SHARED_MEMORY[target], (name, kernel)
            assert not kernel["tf32"], (name, kernel)
            if name in REFERENCE | TRAINING:
                assert not kernel.get("spills_in_busiest_loop"), (name, kernel)
    return cases


def names_in(cases):
    return {kernel["name"] for each in cases.values() for kernel in each}


# Compiling takes minutes, so each target is paired with one version of Triton. H100 hosts have 3.6.
def test_sm_90_under_the_oldest_triton():
    shapes = SHAPES or ["rollout: LSTM 64", next(iter(KERNELS))]
    cases = compile_cases("sm_90", [*REFERENCE, *TRAINING, *shapes, *OTHERS], oldest=True)
    assert names_in(cases) == {"windows", "forward", "backward", "rollout", "train"}
    for name in ("two stacked recurrent layers", "normalised MLP with skips"):
        assert [kernel["name"] for kernel in cases[name]] == ["rollout"]
    assert [kernel["tensor_cores"] for kernel in cases["rollout: LSTM 64"]] == [True]
    assert [kernel["stores_in_busiest_loop"] for kernel in cases["training: sales RNN"]] == [0]


def test_graphs_for_sm_90_under_the_oldest_triton():
    cases = compile_cases("sm_90", [*GRAPH_ROLLOUTS, *STAGES], oldest=True)
    for name in GRAPH_ROLLOUTS:
        assert [kernel["name"] for kernel in cases[name]] == ["rollout"]
    for name in STAGES:
        assert [kernel["name"] for kernel in cases[name]] == ["backward"]


def test_sm_80():
    shapes = [*REFERENCE, *SHAPES] if SHAPES else ["Markov MLP", "rollout: LSTM 64"]
    cases = compile_cases("sm_80", [*shapes, "windowing", next(iter(TRAINING))])
    assert names_in(cases) == {"windows", "forward", "backward", "rollout", "train"}


def test_weights_are_held_only_as_far_as_the_shared_memory_goes():
    compile_cases("sm_86", ["rollout: LSTM 64", "two wide recurrent layers"])
    compile_cases("sm_90", ["two wide recurrent layers", "the widest layer"])


def test_gfx942():
    cases = compile_cases("gfx942", ["Markov MLP", "rollout: RNN 64", "windowing"])
    assert names_in(cases) == {"windows", "forward", "backward", "rollout"}


def test_another_length_step_count_stride_or_large_batch_compiles_nothing_new():
    first, second = compile_cases("sm_90", SIZES).values()
    assert names_in({"": first}) == {"windows", "forward", "backward", "rollout", "train"}
    assert second == []

"""The GPU report: its work at toy size in the interpreter, and its direction with mock workers."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
import torch

from benchmarks.gpu_report import __main__ as report
from benchmarks.gpu_report import building, first_call, schedule, table, worker
from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.pool import LATE, Pool, Task
from benchmarks.gpu_report.results import ENGINE, Results
from checks.requirements import requirements
from tests.gpu.stand_ins import INTERPRETED
from tsengine.backends import triton
from tsengine.backends.passes import PASSES

# It answers from a script: {"action/name/runner": answer}, where a word stands for misbehaviour.
MOCK_WORKER = """
import json, os, sys, time
script = json.loads(sys.argv[1])
for line in sys.stdin:
    action, name, runner, heavy = json.loads(line)
    answer = script.get(f"{action}/{name}/{runner}", {})
    if answer == "crash":
        sys.exit("last words")
    if answer == "hang":
        time.sleep(60)
    if answer == "crowded":
        alone = "XLA_PYTHON_CLIENT_ALLOCATOR" not in os.environ
        answer = {} if alone else {"status": "out of memory"}
    print(json.dumps(answer if "status" in answer else {"status": "ok", "median_ms": 10} | answer))
    sys.stdout.flush()
"""
WORK = {"multiply_adds": 6e9, "bytes": 1e6, "dtype": "torch.float32"}
PEERS = ["torch", "torch.compile", "JAX"]
SCRIPT = {
    "plan//": {
        "machine": {"device": "A mock", "memory_gb": 80},
        "checks": [{"name": "parity", "heavy": True}],
        "first_calls": [],
        "rows": [
            {
                "name": name,
                "heavy": False,
                "minor": [],
                "runners": [ENGINE, *PEERS],
                "compiled_by": {peer: peer for peer in PEERS[1:]},
            }
            for name in ("first", "second")
        ],
    },
    "ceilings//": {"copied_bytes_per_s": 1e12, "multiply_adds_per_s": {"torch.float32": 1e13}},
    "time/first/tsengine": {"median_ms": 1.0, "work": WORK},
    "time/first/JAX": {"median_ms": 4.0},
}


def mock_pool(folder, script):
    return Pool([sys.executable, "-S", "-c", MOCK_WORKER, json.dumps(script)], folder, {}, folder)


def directed(folder, changes, seconds=30):
    results = Results(folder / "report.json", toy=False, seconds=seconds, only="")
    with mock_pool(folder, SCRIPT | changes) as pool:
        schedule.run(pool, results, "", 2, time.monotonic() + seconds)
    results.write()
    return json.loads(results.path.read_text())


def statuses(document, row):
    return [run["status"] for run in document["rows"][row]["runners"].values()]


def test_ratios_are_to_the_fastest_peer_and_the_roofline(tmp_path):
    document = directed(tmp_path, {"check/parity/": "crowded"})
    assert document["finished"]
    assert document["faults"] == []
    lines = table.render(document).splitlines()
    assert "| first | 1 |  | 10 |  | JAX 4 | 4.00 | 60% |" in lines
    assert "| second | 10 |  | 10 |  | torch 10 | 1.00 |  |" in lines


def test_a_peer_that_fails_is_recorded_and_the_rest_goes_on(tmp_path):
    changes = {"time/first/torch": "crash", "time/first/JAX": {"status": "out of memory"}}
    changes["time/second/JAX"] = {"status": "failed"}
    document = directed(tmp_path, changes | {"compile/first/torch.compile": "crash"})
    assert statuses(document, "first") == ["ok", "crashed", "crashed", "out of memory"]
    assert "last words" in document["rows"]["first"]["runners"]["torch"]["message"]
    assert "ratio" not in document["rows"]["first"]
    assert document["rows"]["second"]["peers_missing"] == ["JAX"]
    assert "a peer is missing" in table.render(document)
    assert statuses(document, "second") == ["ok", "ok", "ok", "failed"]
    assert document["faults"] == []


def test_nothing_is_timed_after_a_failed_check(tmp_path):
    document = directed(tmp_path, {"check/parity/": {"status": "mismatch", "message": "off by 1"}})
    assert document["faults"][0] == "parity: mismatch (off by 1)"
    assert statuses(document, "first") == ["not run"] * 4


def test_the_deadline_holds_whatever_a_worker_does(tmp_path):
    began = time.monotonic()
    document = directed(tmp_path, {"time/second/torch": "hang"}, seconds=1.5)
    assert time.monotonic() - began < 5
    assert statuses(document, "second") == ["ok", LATE, LATE, LATE]


def test_a_task_past_its_limit_is_stopped_and_the_next_gets_a_new_worker(tmp_path):
    with mock_pool(tmp_path, {"a//": "hang"}) as pool:
        answers = pool.run([Task("a"), Task("b")], 1, time.monotonic() + 30, limit=0.5)
        assert [answer["status"] for _, answer in answers] == ["timed out", "ok"]


def test_an_interrupted_run_leaves_its_file_and_fails(tmp_path, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(schedule, "run", interrupted)
    assert report.main(["--toy", f"--scratch={tmp_path}", f"--out={tmp_path}/r.json"]) == 1
    document = json.loads((tmp_path / "toy-r.json").read_text())
    assert (document["finished"], document["faults"]) == (False, ["it was interrupted"])


def test_without_a_gpu_it_fails_and_writes_nothing(tmp_path, monkeypatch, capsys):
    (tmp_path / "triton.py").touch()
    (tmp_path / "torch.py").write_text("class cuda: is_available = lambda: False")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert report.main([f"--out={tmp_path}/r.json"]) == report.NO_GPU
    assert "torch sees no GPU" in capsys.readouterr().err
    assert not (tmp_path / "r.json").exists()


def test_a_build_is_held_to_the_deadline_and_copies_no_binary(tmp_path):
    with pytest.raises(building.BuildError, match="ran out of time"):
        building.build(tmp_path, deadline=time.monotonic())
    assert (tmp_path / "source/csrc/module.cpp").exists()
    assert not list(tmp_path.rglob("*.so"))


@pytest.mark.skipif(not INTERPRETED, reason="with a GPU, the report itself is the test")
def test_a_toy_run_cannot_pass_for_a_gpus(tmp_path, capsys):
    only = "--only=Parity of windowing|^RNN, .*forward"
    assert (
        report.main(
            ["--toy", only, "--workers=1", f"--scratch={tmp_path}", f"--out={tmp_path}/r.json"]
        )
        == 0
    )
    assert not (tmp_path / "r.json").exists()
    document = json.loads((tmp_path / "toy-r.json").read_text())
    assert document["kind"].startswith("toy")
    assert "not a GPU" in document["machine"]["device"]
    assert document["ceilings"]["copied_bytes_per_s"] > 0
    [row] = document["rows"].values()
    assert [run["status"] for run in row["runners"].values()] == ["ok"] * 5
    assert row["fastest_peer"] in ("torch", "torch in a graph")
    assert "Ratio" not in capsys.readouterr().out


@pytest.mark.skipif(not INTERPRETED, reason="with a GPU, the report itself is the test")
def test_it_runs_without_the_libraries_that_a_gpu_host_may_lack(tmp_path):
    declared = {re.match(r"\w+", requirement)[0] for requirement in requirements(["core"])}
    absent = sorted(declared - {"torch", "numpy", "safetensors"})
    blocker = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    (tmp_path / "sitecustomize.py").write_text(blocker)
    command = [sys.executable, "-m", "benchmarks.gpu_report", "--toy", "--workers=1"]
    command += ["--only=^Parity of (training the MLP|the drop-in)$|^RNN 8,"]
    command += [f"--scratch={tmp_path}", f"--out={tmp_path}/r.json"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        command, cwd=building.ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Checks: 2 of 2 passed" in done.stdout


@pytest.fixture(scope="module")
def toy():
    return worker.Worker(Machine())


@pytest.mark.parametrize(
    "name",
    [
        *("Offsets past 2**31", "Over 65,535 series", "Over 65,535 models in training"),
        *("Repeats of the MLP", "Repeats of training", "A side stream", "A CUDA graph"),
        *("Parity of the MLP", "Parity of a rollout's options", "Parity of training the MLP"),
        *("Parity of the drop-in", "Parity of a classifier", "Parity of a long sum of one sign"),
    ],
)
def test_each_kind_of_check_passes(toy, name):
    answer = toy.answer(Task("check", name))
    assert answer["status"] == "ok", answer


ROLLOUT = "RNN 8, 3 x 2"


@pytest.mark.parametrize(
    "name",
    [
        ROLLOUT,
        "Training 1 sales RNNs, 2 epochs shuffled",
        "conv-ReLU-pool, batch 2, 2 to 2, length 4, kernel 2, with backward",
    ],
)
def test_each_kind_of_row_agrees_with_the_reference_and_is_timed(toy, name):
    for runner in (ENGINE, "torch", "torch in a graph"):
        answer = toy.answer(Task("time", name, runner))
        assert answer["status"] == "ok", answer
        assert answer["median_ms"] > 0
        if (name, runner) == (ROLLOUT, ENGINE):
            assert answer["work"]["multiply_adds"] == 3 * 2 * (7 * 8 + 6 * 64 + 8)


def test_a_kernel_that_is_slightly_wrong_fails_and_is_not_timed(toy, monkeypatch):
    kernels = triton.load(frozenset(PASSES))
    rollout = kernels.rollout
    monkeypatch.setattr(kernels, "rollout", lambda job: rollout(job) + 1e-5)
    for task in (Task("check", "Parity of the MLP"), Task("time", ROLLOUT, ENGINE)):
        answer = toy.answer(task)
        assert answer["status"] == "mismatch"
        assert "median_ms" not in answer


def test_running_out_of_memory_is_told_from_a_failure(toy, monkeypatch):
    def check(machine):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setitem(worker.CHECKS, "large", check)
    assert toy.answer(Task("check", "large"))["status"] == "out of memory"
    assert toy.answer(Task("check", "unknown"))["status"] == "failed"


def test_a_first_call_is_timed_apart_from_the_second():
    seconds = first_call.time_calls("First rollout of the MLP", "cpu")
    assert list(seconds) == ["first_call_s", "second_call_s"]
    assert min(seconds.values()) > 0


def test_the_real_rows_have_distinct_names_and_the_largest_come_first():
    machine = Machine()
    machine.toy = False
    names = list(worker.rows_on(machine))
    assert len(names) == 2 * (12 + 2 + 2 * 16) + 4
    assert names[0] == "Markov MLP, 10,000,000 x 64"

"""How a run is directed, with mock workers, and whole runs in Triton's interpreter."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import asdict

import pytest

from benchmarks.__main__ import main
from benchmarks.report.results import ENGINE, ROOT, Machine, Results
from benchmarks.running import building, schedule
from benchmarks.running.pool import Pool
from benchmarks.running.worker import GPU_TESTS
from checks.requirements import requirements

# It answers from a script of {"action/row/runner": answer}, and writes each task to the log.
MOCK_WORKER = """
import json, sys, time
script = json.loads(sys.argv[1])
usual = dict(seconds=[0.01], models=1, figures={}, first_call_s=0.5, inexact=False, warmed_up=True)
for line in sys.stdin:
    task = "{}/{}/{}".format(*json.loads(line))
    print(task, file=sys.stderr, flush=True)
    answer = script.get(task, {})
    if answer == "crash":
        sys.exit("last words")
    if answer == "hang":
        time.sleep(60)
    print(json.dumps(usual | answer), flush=True)
"""
RUNNERS = [ENGINE, "torch", "torch.compile", "JAX"]


def directed(folder, script, device="cpu", seconds=30, **options):
    """The run of two rows, the tasks that it gave, and its file's rows."""
    row = {"section": "s", "scale": 1, "runners": RUNNERS, "omitted": []}
    row["rounds"] = 3 if device == "cpu" else 1
    plan = {"rows": [row | {"name": name} for name in "ab"], "notes": [], "gpu_gigabytes": 80}
    plan["machine"] = asdict(Machine("Mock", device, "A mock", {}))
    command = [sys.executable, "-S", "-c", MOCK_WORKER, json.dumps({"plan/0/": plan} | script)]
    with Pool(command, folder, {}, folder / "log") as pool:
        run = schedule.Run(pool, folder / "r.json", time.monotonic() + seconds, {}, **options)
        run.execute()
    return run, (folder / "log").read_text().splitlines(), Results.load(run.out).rows


def test_runners_take_turns_and_a_slow_peer_gets_only_the_rounds_that_matter(tmp_path):
    times = {ENGINE: [6], "torch": [3.4], "torch.compile": [1.1], "JAX": [2, 1, 3]}
    script = {f"time/0/{runner}": {"seconds": each} for runner, each in times.items()}
    _, tasks, (first, _) = directed(tmp_path, script)
    turns = [task.removeprefix("time/0/") for task in tasks if task.startswith("time/0/")]
    assert turns == [*RUNNERS, *[ENGINE, "torch.compile"] * 2]
    assert sum(task.startswith("time/1/") for task in tasks) == 3 * len(RUNNERS)
    jax = first.timings["JAX"]
    assert (jax.p10_ms, jax.median_ms, jax.p90_ms, jax.samples) == (1200, 2000, 2800, 3)


def test_a_crash_costs_its_runner_alone_and_resuming_measures_only_that_row(tmp_path):
    run, _, rows = directed(tmp_path, {"time/0/torch": "crash"})
    assert [row.absent for row in rows] == [["torch"], []]
    assert re.fullmatch("s: a: torch: its process crashed.*last words", *run.faults, re.DOTALL)
    run, tasks, rows = directed(tmp_path, {}, resume=True)
    assert ([row.absent for row in rows], run.faults) == ([[], []], [])
    assert not any(task.startswith("time/1/") for task in tasks)


def test_a_row_that_tsengine_fails_has_no_record(tmp_path):
    run, tasks, rows = directed(tmp_path, {"time/0/tsengine": {"failure": "wrong"}}, "cuda")
    assert run.faults == ["s: a: tsengine: wrong"]
    assert [row.name for row in rows] == ["b"]
    assert "time/0/torch" not in tasks


def test_on_a_gpu_every_row_gets_a_peer_first_and_an_uncompiled_one_comes_last(tmp_path):
    script = {"compile/0/JAX": {"failure": "no room"}, "compile/1/JAX": {"first_call_s": 7.01}}
    run, tasks, rows = directed(tmp_path, script, "cuda", workers=2)
    assert [task.removeprefix("time/") for task in tasks[-8:]] == [
        *("0/tsengine", "0/torch", "1/tsengine", "1/torch"),
        *("0/torch.compile", "1/torch.compile", "1/JAX", "0/JAX"),
    ]
    assert rows[1].timings["JAX"].compile_s == 7
    assert (run.results.machine.tests, run.faults) == ("passed", [])


def test_failed_gpu_tests_fail_the_run_which_still_times_its_rows(tmp_path):
    run, _, rows = directed(tmp_path, {"test/0/": {"failure": "some failed"}}, "cuda")
    assert run.faults == ["the GPU tests: some failed"]
    assert (len(rows), Results.load(run.out).machine.tests) == (2, "some failed")


def test_a_runner_that_hangs_is_stopped_and_the_rest_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_GPU_LIMIT", 1)
    run, _, rows = directed(tmp_path, {"time/0/torch": "hang"}, "cuda")
    assert [row.absent for row in rows] == [["torch"], []]
    assert run.notes == ["s: a: torch: it took over 1 s"]


def test_the_deadline_ends_a_run_and_what_was_measured_is_kept(tmp_path):
    run, _, [row] = directed(tmp_path, {"time/0/JAX": "hang"}, seconds=1.5)
    assert (row.name, row.absent) == ("a", ["JAX"])
    assert run.notes[0].startswith("1 of the rows, for lack of time")


def test_an_interrupted_run_fails(tmp_path, monkeypatch):
    def interrupted(run):
        raise KeyboardInterrupt

    monkeypatch.setattr(schedule.Run, "execute", interrupted)
    with pytest.raises(SystemExit, match="interrupted: --resume"):
        main(["run", "--toy", f"--out={tmp_path}/r.json"])


def test_without_a_gpu_it_fails_and_writes_nothing(tmp_path, monkeypatch):
    (tmp_path / "triton.py").touch()
    (tmp_path / "torch.py").write_text("class cuda: is_available = lambda: False")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(SystemExit, match="torch sees no GPU"):
        main(["run", "--device=cuda", f"--out={tmp_path}/r.json"])
    assert not (tmp_path / "r.json").exists()


def test_a_build_is_held_to_the_deadline_and_copies_no_binary(tmp_path):
    with pytest.raises(ValueError, match="ran out of time"):
        building.build(tmp_path, deadline=time.monotonic())
    assert (tmp_path / "source/csrc/module.cpp").exists()
    assert not list(tmp_path.rglob("*.so"))


def test_a_gpus_run_needs_few_libraries_and_a_toy_cannot_pass_for_one(tmp_path):
    declared = {re.match(r"\w+", requirement)[0] for requirement in requirements(["core"])}
    absent = [*sorted(declared - {"torch", "numpy", "safetensors", "psutil"}), "jax"]
    blocker = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    (tmp_path / "sitecustomize.py").write_text(blocker)
    command = [sys.executable, "-m", "benchmarks", "run", "--toy", "--workers=1"]
    command += ["--only=forward: RNN, batch 128", f"--out={tmp_path}/r.json"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    log = (tmp_path / "r.log").read_text()
    assert done.returncode == 0, done.stderr + log
    assert all(file in log for file in GPU_TESTS)
    assert "Left out: the GPU tests of forecasters and jobs, which need msgspec" in done.stdout
    [row] = Results.load(tmp_path / "r.json").rows
    assert (len(row.timings), row.absent) == (5, [])
    with pytest.raises(SystemExit, match="say nothing about a GPU"):
        main(["publish", str(tmp_path / "r.json")])

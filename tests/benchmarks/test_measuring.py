import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from benchmarks.cases import rollout
from benchmarks.peers import torch_rollout, torch_training
from benchmarks.report.results import ENGINE, ROOT, Results
from benchmarks.running.devices import Cpu, Interpreter
from benchmarks.running.timing import Mismatch, RowTimer, sample
from benchmarks.selection import Selection, every_row
from benchmarks.workloads import graphs, training
from benchmarks.workloads.rollouts import CNN, MLP, RNN_8
from tests.gpu.stand_ins import INTERPRETED
from tsengine.backends import triton
from tsengine.backends.passes import PASSES

interpreted = pytest.mark.skipif(not INTERPRETED, reason="with a GPU, the rows run on it")


def test_the_file_of_models_that_the_docs_show_is_timed(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/benchmarks.md").read_text(), re.DOTALL)
    (tmp_path / "mine.py").write_text(code[1])
    command = [sys.executable, "-m", "benchmarks", "run", "--threads=1", "--quick", "--no-peers"]
    command += ["--models", tmp_path / "mine.py", "--out", tmp_path / "out.json"]
    assert "| My MLP, 10,000 x 14 |" in subprocess.check_output(command, cwd=ROOT, text=True)
    (row,) = Results.load(tmp_path / "out.json").rows
    assert 0 < row.ours.p10_ms <= row.ours.median_ms <= row.ours.p90_ms
    assert (row.absent, row.limit) == (list(rollout.PEERS), "FMA")


class Clock:
    """A device on which every call takes the same time."""

    def __init__(self, each):
        self.each, self.calls = each, []

    def seconds(self, run, calls):
        self.calls.append(calls)
        return self.each, run()


@pytest.mark.parametrize(
    ("each", "warm_up", "timed"),
    [(2**-17, [1, 3276], [132] * 249), (0.2, [1], [1] * 3), (1, [], [1])],
)
def test_short_calls_share_a_sample_and_a_slow_one_is_made_once(each, warm_up, timed):
    samples, result = sample(clock := Clock(each), lambda: "result", 0.25)
    assert (clock.calls, samples, result) == (warm_up + timed, [each] * len(timed), "result")


def toy(label):
    [row], _ = Selection(only=label, device="interpreter").rows()
    return row


def test_a_wrong_peer_is_not_timed_on_a_cpu_and_is_marked_on_a_gpu(monkeypatch):
    def wrong(load):
        return lambda: torch_rollout.eager(load)() + 1e-5

    monkeypatch.setitem(rollout._LOOPS, "torch", wrong)
    row = toy("rollout: RNN 8,")
    with pytest.raises(Mismatch, match="off the reference"):
        RowTimer(row, Cpu()).time("torch", 0)
    assert RowTimer(row, Interpreter()).time("torch", 0)["inexact"]


@interpreted
def test_a_gpu_kernel_that_is_slightly_wrong_is_not_timed(monkeypatch):
    kernels = triton.load(frozenset(PASSES))
    right = kernels.rollout
    monkeypatch.setattr(kernels, "rollout", lambda job: right(job) + 1e-5)
    with pytest.raises(Mismatch):
        RowTimer(toy("MLP, 933"), Interpreter()).time(ENGINE, 0)


@interpreted
@pytest.mark.parametrize(
    "label", ["MLP, 933", "256, shuffled", "training: Markov", "backward: batch 16,384, 1 to"]
)
def test_each_kind_of_gpu_row_agrees_with_the_reference(label):
    timer = RowTimer(row := toy(label), Interpreter())
    for runner in row.runners:
        if not runner.startswith(("JAX", "torch.compile", f"{ENGINE} ")):
            assert not timer.time(runner, 0)["inexact"], runner


def test_a_gpu_has_the_cpus_rows_at_their_size_and_at_a_hundred_times_it():
    rows, _ = Selection(device="cuda").rows()
    assert len({(row.label, row.scale) for row in rows}) == len(rows)
    assert {row.label for row in rows} <= {row.label for row in every_row()}
    first = [row.workload for row in rows if row.label == rows[0].label]
    assert [(load.sequences, load.device) for load in first] == [(10**7, "cuda"), (10**5, "cuda")]


@pytest.mark.parametrize("contractive", [True, False])
@pytest.mark.parametrize(
    "load", [MLP, CNN, replace(RNN_8, carried_history=9)], ids=lambda x: x.name
)
def test_parity_passes_the_engine_and_torch_and_fails_a_small_error(load, contractive):
    load = replace(load, sequences=5, steps=4, contractive=contractive)
    with torch.no_grad():
        forecasts = load.engine()()
        assert load.error(forecasts) <= 1
        assert load.error(torch_rollout.eager(load)()) <= 1
    for wrong in (1e-4, torch.nan):
        forecasts[-1, -1] += wrong
        assert not load.error(forecasts) <= 1


def test_training_parity_fails_another_rate():
    job = replace(training.SHUFFLED_SALES, models=2, length=300, epochs=3)
    for runner in (torch_training.torch_loop, torch_training.torch_stacked):
        assert job.error(runner(job)()) <= 1
    assert job.error(replace(job, lr=2e-3).engine()()) > 1


@pytest.mark.parametrize("load", graphs.ROLLOUTS, ids=lambda x: x.name)
def test_each_graph_rolls_out_as_its_module_does(load):
    load = replace(load, sequences=3, steps=2)
    with torch.no_grad():
        forecasts = load.engine()()
        assert load.error(forecasts) <= 1
        assert load.error(torch_rollout.eager(load)()) <= 1
    assert load.error(forecasts + 1e-4) > 1


def test_a_graph_for_each_series_trains_as_its_module_does():
    job = replace(graphs.TRAINING[-1], models=2)
    for runner in (training.Training.engine, torch_training.torch_loop, torch_training.torch_vmap):
        assert job.error(runner(job)()) <= 1


def test_work_is_what_the_passes_leave():
    each = {
        MLP: 4 * 10 + 10,
        RNN_8: 7 * 8 + 6 * 8 * 8 + 8,
        CNN: (6 * 3 - 2) * 32 + (3 * 2 - 2) * 32 * 64 + 64,  # its two linear layers fold into one
        graphs.ROLLOUTS[1]: 96,  # DLinear is one product
    }
    for load, expected in each.items():
        assert replace(load, sequences=3, steps=2).work.multiply_adds == 3 * 2 * expected


def test_a_selection_names_what_it_leaves_out(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/temps.csv").touch()
    rows, notes = Selection(only="examples: temp|M4 Hourly", data=tmp_path).rows()
    assert [row.files for row in rows] == [(tmp_path / "deep/temps.csv",)]
    assert notes == ["accuracy: M4 Hourly needs Hourly-train.csv and Hourly-test.csv under --data"]
    with pytest.raises(ValueError, match="contains 'nothing'"):
        Selection(only="nothing").rows()


@pytest.mark.parametrize(
    ("loads", "message"),
    [
        ("[1]", "must set WORKLOADS to a list of Workload"),
        ("[Workload('Sorted', Sorted, (4,), 3, 2)]", "^Sorted: "),
        ("[Workload('Pair', lambda: nn.Linear(4, 2), (4,), 3, 2)]", "Pair must give one value for"),
    ],
)
def test_a_file_of_models_that_cannot_run_is_refused_at_once(tmp_path, loads, message):
    imports = "from torch import nn\nfrom benchmarks.workloads.rollouts import Workload\n"
    module = "class Sorted(nn.Module):\n    def forward(self, x): return x.sort()[0][:, :1]\n"
    (tmp_path / "mine.py").write_text(f"{imports}{module}WORKLOADS = {loads}")
    with pytest.raises(ValueError, match=message):
        Selection(models=tmp_path / "mine.py").rows()

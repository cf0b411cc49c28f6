import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from benchmarks.peers import torch_rollout, torch_training
from benchmarks.report.pages import ROOT
from benchmarks.report.results import ENGINE, Results
from benchmarks.selection import Selection
from benchmarks.workloads import graphs, training
from benchmarks.workloads.rollouts import CNN, MLP, RNN_8

# Runs the file of models that the docs show, beside torch and a peer that gets it wrong.
WITH_A_WRONG_PEER = """
import sys
from benchmarks.__main__ import main
from benchmarks.cases import rollout

rollout._LOOPS["torch.compile"] = lambda load: lambda: 1.001 * load.engine()()
rollout.RolloutRow.runners = ("tsengine", "torch", "torch.compile")
main(["run", "--threads=1", "--models", sys.argv[1], "--out", sys.argv[2]])
"""


def test_a_users_model_is_timed_and_a_wrong_runner_is_not(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/benchmarks.md").read_text(), re.DOTALL)
    (tmp_path / "mine.py").write_text(code[1])
    command = [sys.executable, "-c", WITH_A_WRONG_PEER, tmp_path / "mine.py", tmp_path / "out.json"]
    apart = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    done = subprocess.run(command, cwd=ROOT, env=apart, capture_output=True, text=True)
    assert "some runners failed" in done.stderr
    assert "torch.compile is" in done.stdout
    assert "| My MLP, 10,000 x 14 |" in done.stdout
    (row,) = Results.load(tmp_path / "out.json").rows
    assert set(row.timings) == {ENGINE, "torch"}
    assert row.ours.p10_ms <= row.ours.median_ms <= row.ours.p90_ms
    assert row.absent == ["torch.compile"]
    assert row.floor_ms > 0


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

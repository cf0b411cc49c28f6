"""The example scripts with their default settings, by what they print."""

import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.cases.base import Row

_EXAMPLES = Path(__file__).parents[2] / "examples"
_NUMBER = r" +([\d.]+)"


@dataclass(eq=False, kw_only=True)
class ExampleRow(Row):
    section: str = "examples"
    rounds: int = 1
    script: str
    options: tuple[str, ...] = ()
    scores: dict[str, str]  # what is printed just before each; several are averaged

    slow = True

    def prepare(self, runner: str) -> Callable[[], str]:
        def run() -> str:
            command = [sys.executable, _EXAMPLES / self.script, *self.files, *self.options]
            with TemporaryDirectory() as folder:
                return subprocess.check_output(
                    [*command, "--plot", f"{folder}/plot.png"], text=True
                )

        return run

    def figures(self, runner: str, result: str) -> dict[str, float]:
        def numbers(before: str) -> list[float]:
            return [float(found) for found in re.findall(before + _NUMBER, result, re.MULTILINE)]

        scores = {name: fmean(numbers(before)) for name, before in self.scores.items()}
        return scores | {"training s": sum(numbers("^Trained .* in"))}


def rows() -> list[Row]:
    third = r"(?: +[\d.]+){2}"
    return [
        ExampleRow(
            name="Sunspots, RMSE",
            script="sunspot_cnn.py",
            files=(Path("SN_m_tot_V2.0.csv"),),
            options=("--as-of", "2023-10-01"),
            scores={"CNN": "CNN +RMSE", "last value": "last value +RMSE"},
        ),
        ExampleRow(
            name="Temperature, MSE in °F²",
            script="temperature_mlp.py",
            files=(Path("temps.csv"),),
            scores={name: f"{name}.*test MSE" for name in ("ReLU", "sigmoid")}
            | {"last value": "previous row.*test MSE"},
        ),
        ExampleRow(
            name="Markov, generated, one-step MSE",
            script="markov_mlp.py",
            scores={"MLP": "one step +MLP", "last value": "one step.*last value"},
        ),
        ExampleRow(
            name="Symbols, generated, accuracy % at length 32",
            script="symbol_rnn.py",
            scores={name: f"^  {name}{third}" for name in ("RNN", "GRU", "LSTM")}
            | {"last value": f"^  last symbol{third}"},
        ),
        ExampleRow(
            name="Sales, mean MAE of six models in kg",
            script="sales_rnn.py",
            files=(Path("category_daily.csv"),),
            options=("--id-col", "分类名称", "--target-col", "总销量(千克)"),
            scores={name: f"^  {name}{third}" for name in ("RNN", "last value")},
        ),
    ]

"""Runs each page's Python blocks and `tsengine` commands in order, in a folder of small files."""

import ast
import re
import shlex
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch

import tsengine as te
from tests.cli.commands import run
from tsengine.backends.reference import layers as reference
from tsengine.jobs.run import memory

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
OUTPUT, SHELLS = ("", "text"), ("sh", "bash", "shell", "console")


class Snippet(NamedTuple):
    """A block, or one `tsengine` command of a shell block."""

    line: int
    language: str
    text: str

    @property
    def skip_reason(self):
        if self.language in SHELLS:
            return "it runs other programs than tsengine"
        if self.language not in ("python", "tsengine"):
            return f"it is {self.language}, which does not run by itself"
        if "--executor dask" in self.text:
            return "it needs a Dask cluster"
        if ".cuda()" in self.text and not torch.cuda.is_available():
            return "it needs a GPU"
        if "neuralforecast" in self.text and not find_spec("neuralforecast"):
            return "it needs neuralforecast: `make libraries` runs it"
        return None


def snippets(page):
    text = page.read_text()
    for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        line, (language, code) = text.count("\n", 0, block.start()) + 2, block.groups()
        commands = [*re.finditer(r"^(?:\$ )?tsengine ((?:.*\\\n)*.*)", code, re.MULTILINE)]
        if language in SHELLS and commands:
            for command in commands:
                place = line + code.count("\n", 0, command.start())
                yield Snippet(place, "tsengine", command[1].replace("\\\n", ""))
        elif language not in OUTPUT:
            yield Snippet(line, language, code)


def cases():
    """One for all that can run on a page, and a skipped one for each snippet that cannot."""
    for page in PAGES:
        found = [*snippets(page)]
        if runnable := [snippet for snippet in found if not snippet.skip_reason]:
            yield pytest.param(page, runnable, id=page.name)
        for snippet in found:
            if snippet.skip_reason:
                name = f"{page.name}:{snippet.line}"
                skip = pytest.mark.skip(reason=f"{name}: {snippet.skip_reason}")
                yield pytest.param(page, [snippet], id=name, marks=skip)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Writes the files that the pages name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setattr(memory, "resident_memory", lambda: 400 * memory.MB)  # as in a new process
    days = pd.date_range("2024-01-01", periods=100)
    sold = np.random.default_rng(0).poisson(20 + 5 * days.day_of_week, (2, len(days)))
    sales = pd.DataFrame({"sku": np.repeat([*"ab"], 100), "date": [*days] * 2, "kg": sold.ravel()})
    sales[sales["date"] < days[-7]].to_csv("sales.csv", index=False)
    sales.to_csv("newer.csv", index=False)
    Path("history").mkdir()
    sales.to_parquet("history/part.parquet")
    layers = [te.layers.RNN(8), te.layers.Last(), te.layers.Dense(1), te.layers.Skip()]
    te.Network(7, layers)[:].save("rnn.safetensors")


@pytest.fixture
def names(page, monkeypatch):
    """The page's globals. One shows how to extend modules, and stands in for them."""
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    if page.name == "contributing.md":
        monkeypatch.setitem(sys.modules, "tsengine.layers.gain", module)
        monkeypatch.setitem(te.layers.KINDS, "Gain", None)  # so that later tests do not find it
        for name in ("apply", "Tensor", "Weights"):
            setattr(module, name, getattr(reference, name))
    return vars(module)


def run_python(page, snippet, names):
    """An assignment that ends in a comment such as `# [3, 7]` must give that shape."""
    source = "\n" * (snippet.line - 1) + snippet.text  # so that tracebacks point into the page
    for statement in ast.parse(source).body:
        exec(compile(ast.Module([statement], []), page, "exec"), names)
        claim = re.search(r"#.*(\[[\d, ]+\])$", source.splitlines()[statement.end_lineno - 1])
        if claim and isinstance(statement, ast.Assign):
            name = ast.unparse(statement.targets[0])
            assert str([*names[name].shape]) == claim[1], f"{page.name}:{statement.lineno}"


def run_command(snippet):
    words = shlex.split(snippet.text, comments=True)
    run(words)
    for flag, path in pairwise(words):
        if flag in ("--out", "--plot"):
            assert Path(path).exists(), snippet


@pytest.mark.parametrize(("page", "chosen"), [*cases()])
def test_the_snippets_run_and_give_what_they_say(page, chosen, names):
    for snippet in chosen:
        if snippet.language == "python":
            run_python(page, snippet, names)
        else:
            run_command(snippet)

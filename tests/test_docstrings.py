"""Every public name has a docstring, and the examples in all docstrings run."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tsengine as te

ROOT = Path(te.__file__).parent
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in ROOT.rglob("*.py")
    if re.search(r"^\s*>>> ", path.read_text(encoding="utf-8"), re.MULTILINE)
)
#: An example may use these names, and those of its own module, without importing them.
CONVENTIONAL_NAMES = {"np": np, "pd": pd, "te": te, "torch": torch}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run_and_give_what_they_say(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    module = import_module(name)
    failed, attempted = doctest.testmod(
        module,
        globs=CONVENTIONAL_NAMES | vars(module),
        verbose=False,
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
    )
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize(
    "package", ["", ".ops", ".data", ".jobs", ".metrics", ".layers", ".models"]
)
def test_public_functions_and_classes_have_docstrings(package):
    module = import_module(f"tsengine{package}")
    exported = {name: getattr(module, name) for name in module.__all__}
    missing = [
        name
        for name, value in exported.items()
        if not inspect.ismodule(value)
        # A dataclass or a named tuple without a docstring gets its signature for one.
        and (not value.__doc__ or value.__doc__.startswith(f"{name}("))
    ]
    assert missing == []

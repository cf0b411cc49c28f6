import pytest
import torch

import tsengine as te


@pytest.fixture
def forced(poisoned):
    """Runs the kernels at sizes that would be left to torch."""
    with te.backend("cpu"):
        yield


@pytest.fixture
def fresh_dynamo():
    """It keeps graphs by a function's code, which the modules of many tests share."""
    torch.compiler.reset()

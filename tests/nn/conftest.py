import pytest

import tsengine as te


@pytest.fixture
def forced(poisoned):
    """Runs the kernels at sizes that would be left to torch."""
    with te.backend("cpu"):
        yield

import re
import resource
import sys
from pathlib import Path

import pytest

from tsengine import memory


@pytest.fixture
def little_memory(monkeypatch):
    """The checks see no memory to spare, and a large allocation that gets past them fails."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    monkeypatch.setattr(memory, "available_memory", lambda: 0)
    used = int(re.search(r"VmData:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + (3 << 30), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)

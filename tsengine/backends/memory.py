"""Raises MemoryError for an allocation that would otherwise end in an out-of-memory kill."""

import math
import os
import re
import resource
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

_ALWAYS_FITS = 64 << 20  # below this, asking the system would cost more than the work
_MEMINFO = Path("/proc/meminfo")
_STATM = Path("/proc/self/statm")
_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def resident_memory() -> int:
    """The bytes that this process holds in RAM. Without /proc, as on macOS, the peak so far."""
    if not _STATM.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(_STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def available_memory() -> int:
    """The bytes that this process can still allocate, within its container's limit."""
    if not _MEMINFO.exists():
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    free = re.findall(r"(?:MemAvailable|SwapFree): +(\d+) kB", _MEMINFO.read_text())
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    left = [max(0, int(limit) - resident_memory()) for limit in limits if limit.isdigit()]
    return min([1024 * sum(map(int, free)), *left])


def require_memory(what: str, size: float) -> None:
    if size > _ALWAYS_FITS and size > (available := available_memory()):
        raise MemoryError(
            f"{what} would take {size / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB is available: split the work into smaller calls"
        )


def require_tensor_memory(what: str, size: Sequence[int], like: Tensor) -> None:
    """For a tensor in RAM. A GPU's allocator raises by itself."""
    needed = math.prod(size) * like.element_size()
    if needed > _ALWAYS_FITS and like.is_cpu:
        require_memory(f"{what} of shape {list(size)}", needed)

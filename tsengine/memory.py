"""Raises MemoryError for an allocation that would otherwise end in an out-of-memory kill."""

import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from tsengine.quiet import ignoring_warnings

ALWAYS_FITS = 64 << 20  # below this, asking the system would cost more than the work
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For cgroup v2 and v1: the controller, its limit, and its count of memory that is not a cache.
_CGROUP_FILES = (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss"))


def resident_memory() -> int:
    """The bytes that this process holds in RAM."""
    return int(psutil.Process().memory_info().rss)


def available_memory() -> int:
    """The bytes that this process can still allocate, within its cgroups' limits and `ulimit`."""
    left = [_left_in_system(), *_left_in_cgroups()]
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        left.append(limit - psutil.Process().memory_info().vms)
    return max(0, min(left))


def _left_in_system() -> int:
    with ignoring_warnings(".*memory stats couldn't be determined"):  # others, as in a sandbox
        ram, swap = psutil.virtual_memory(), psutil.swap_memory()
    if sys.platform == "darwin":  # it compresses other programs' memory, and adds swap as needed
        return int(ram.total) - resident_memory()
    return int(ram.available + swap.free)


def _left_in_cgroups() -> Iterator[int]:
    """Under each limit from the process' own cgroup up: Slurm and systemd set theirs in between."""
    for controller, limit_file, counter in _CGROUP_FILES:
        line = rf"^\d+:(?:[^:]*,)?{controller}(?:,[^:]*)?:/(.*)$"
        match = re.search(line, _text(_OWN_CGROUPS), re.MULTILINE)
        own = Path(match[1] if match else "")
        for group in (_CGROUP_ROOT / controller / path for path in (own, *own.parents)):
            if (limit := _text(group / limit_file).strip()).isdigit():
                used = re.findall(rf"^{counter} (\d+)$", _text(group / "memory.stat"), re.MULTILINE)
                yield int(limit) - max([resident_memory(), *map(int, used)])


def _text(path: Path) -> str:
    """Empty if the file is absent or hidden from this process."""
    return os.fsdecode(path.read_bytes()) if os.access(path, os.R_OK) else ""


def require_memory(
    what: str, size: float, advice: str = "split the work into smaller calls"
) -> None:
    if size > ALWAYS_FITS and size > (available := available_memory()):
        raise MemoryError(
            f"{what} would take {size / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB is available: {advice}"
        )

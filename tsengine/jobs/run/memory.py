"""How a bound on resident memory is shared out."""

import os
import re
import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from tsengine.backends.memory import available_memory
from tsengine.errors import InputError, option

MB = 10**6
CHUNK_BYTES = 64 * MB  # for the panel, weights and results of the series that are forecast together
ROW = 160  # bytes for each row of a shard that is out of order; one in order takes a quarter

_LANE = CHUNK_BYTES + 96 * MB  # with a model's temporaries, and Arrow's buffers
_RESERVE = 128 * MB  # for code that is loaded later, and for what allocators keep
_LEAST = 448 * MB  # fitting on the largest sample takes this much
_USUAL_SHARD = 1 << 21
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {f"{unit}i": 1024 ** (n + 1) for n, unit in enumerate("kmgt")}


@dataclass(frozen=True)
class MemoryBudget:
    total: int
    available: int  # what the process has not taken already

    @classmethod
    def of(cls, memory: int | str | None) -> Self:
        """Without a bound, half of what is available."""
        taken = resident() + _RESERVE
        total = taken + max(_LEAST, available_memory() // 2) if memory is None else _bytes(memory)
        if total < taken + _LEAST:
            least = option("memory", f"{(taken + _LEAST) // MB + 20}MB")
            raise InputError(
                f"{option('memory', memory)} is too little: this process holds {resident() // MB}"
                f" MB with torch loaded, so pass at least {least}"
            )
        return cls(total, total - taken)

    @property
    def shard_rows(self) -> int:
        """The usual size, or what lets two lanes overlap."""
        return min(_USUAL_SHARD, (self.available // 2 - _LANE) // ROW)

    def workers(self, shard_rows: int) -> int:
        """One more than there are threads, so that waiting for a file leaves none idle."""
        self.require(shard_rows)
        return min(torch.get_num_threads() + 1, self.available // (_LANE + ROW * shard_rows))

    def series_limit(self, shard_rows: int) -> int:
        """What one series may take in a lane, beside the shard's decoded rows."""
        return (
            self.available // self.workers(shard_rows)
            - (_LANE - CHUNK_BYTES)
            - ROW * shard_rows // 4
        )

    def require(self, rows: int) -> None:
        if (lacking := _LANE + ROW * rows - self.available) > 0:
            needed = option("memory", f"{(self.total + lacking) // MB + 20}MB")
            raise MemoryError(
                f"a shard of {rows:,} rows needs {needed}: pass that, or start a new job with a"
                f" lower {option('shard_rows')} if no series is so long"
            )


def resident() -> int:
    statm = Path("/proc/self/statm")
    if not statm.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts bytes
    return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _bytes(memory: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]i?)?b?", str(memory).strip().lower())
    if not match:
        raise InputError(
            f'{option("memory")} takes bytes, or a size such as "2GB" or "1.5GiB", not {memory!r}'
        )
    return int(float(match[1]) * _UNITS[match[2] or ""])

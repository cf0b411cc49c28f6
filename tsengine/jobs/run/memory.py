"""A job's memory limit, and the shard size and number of workers that follow from it."""

import re
from dataclasses import dataclass
from typing import Self

import torch

from tsengine.backends.memory import available_memory, resident_memory
from tsengine.errors import InputError, option

MB = 10**6
CHUNK_BYTES = 64 * MB  # for the panel, weights and results of series that are forecast together
ROW_BYTES = 160  # for each row of an unsorted shard; a sorted one takes a quarter

_WORKER_OVERHEAD = 96 * MB  # a model's temporaries, and Arrow's buffers
_WORKER_BYTES = CHUNK_BYTES + _WORKER_OVERHEAD
_RESERVE = 128 * MB  # for code that is loaded later, and for what allocators keep
#: An estimate, for CUDA's context and libraries, Triton's compiler and the pinned buffers.
_GPU_RESERVE = 1500 * MB
_MINIMUM = 448 * MB  # fitting on the largest sample takes this much
_DEFAULT_SHARD_ROWS = 1 << 21
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {f"{unit}i": 1024 ** (n + 1) for n, unit in enumerate("kmgt")}


@dataclass(frozen=True)
class MemoryBudget:
    total: int
    available: int  # the total, less what the process holds already

    @classmethod
    def of(cls, memory: int | str | None, gpu: bool = False) -> Self:
        """Without a limit, half of the free memory."""
        used = resident_memory() + _RESERVE + _GPU_RESERVE * gpu
        total = used + max(_MINIMUM, available_memory() // 2) if memory is None else _size(memory)
        if total < used + _MINIMUM:
            least = option("memory", f"{(used + _MINIMUM) // MB + 20}MB")
            held = f"{resident_memory() // MB} MB with torch loaded"
            held += f" and reserves {_GPU_RESERVE // MB} MB for the GPU" * gpu
            raise InputError(
                f"{option('memory', memory)} is too little: this process holds {held}, "
                f"so pass at least {least}"
            )
        return cls(total, total - used)

    @property
    def shard_rows(self) -> int:
        """The default size, or less so that two workers fit."""
        return min(_DEFAULT_SHARD_ROWS, (self.available // 2 - _WORKER_BYTES) // ROW_BYTES)

    def workers(self, shard_rows: int) -> int:
        """One more than there are threads, so that no core idles during I/O."""
        self.require(shard_rows)
        affordable = self.available // (_WORKER_BYTES + ROW_BYTES * shard_rows)
        return min(torch.get_num_threads() + 1, affordable)

    def series_limit(self, shard_rows: int) -> int:
        """The bytes that one series may take in a worker, beside the shard's decoded rows."""
        per_worker = self.available // self.workers(shard_rows)
        return per_worker - _WORKER_OVERHEAD - ROW_BYTES * shard_rows // 4

    def require(self, rows: int) -> None:
        if (shortfall := _WORKER_BYTES + ROW_BYTES * rows - self.available) > 0:
            needed = option("memory", f"{(self.total + shortfall) // MB + 20}MB")
            raise MemoryError(
                f"a shard of {rows:,} rows needs {needed}: pass that, or start a new job with a"
                f" lower {option('shard_rows')} if no series is so long"
            )


def _size(memory: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]i?)?b?", str(memory).strip().lower())
    if not match:
        sizes = 'bytes, or a size such as "2GB" or "1.5GiB"'
        raise InputError(f"{option('memory')} takes {sizes}, not {memory!r}")
    return int(min(float(match[1]) * _UNITS[match[2] or ""], 2**60))  # DuckDB counts in 64 bits

"""What tiles and grids are sized for."""

from functools import cache
from typing import NamedTuple

import torch

WARP = 32
_REGISTERS = 1 << 16  # of a multiprocessor, on every NVIDIA GPU
_SCHEDULERS = 4  # each with its own quarter of them
_RESERVED_SHARED_MEMORY = 1024  # the bytes that the driver adds to a program's
_MOST_PROGRAMS = 32  # on a multiprocessor


class Hardware(NamedTuple):
    """A GPU, by what each of its multiprocessors has."""

    processors: int
    threads: int
    shared_memory: int  # in bytes
    tensor_cores: bool  # that multiply bfloat16
    largest_team: int  # of programs that may wait for each other

    def resident_programs(self, warps: int, registers: int, shared_memory: int) -> int:
        """How many programs run at once, if each thread has so many registers."""
        allotted = WARP * max(8, -(-registers // 8) * 8)
        by_registers = _SCHEDULERS * (_REGISTERS // _SCHEDULERS // allotted) // warps
        by_memory = self.shared_memory // (shared_memory + _RESERVED_SHARED_MEMORY)
        fitting = min(by_registers, by_memory, self.threads // WARP // warps, _MOST_PROGRAMS)
        return self.processors * max(1, fitting)


#: With two programs, small inputs make each take several tiles. They run one after the other.
INTERPRETER = Hardware(2, WARP, 228 << 10, tensor_cores=True, largest_team=1)


@cache
def hardware_of(on: torch.device) -> Hardware:
    if on.type == "cpu":
        return INTERPRETER
    gpu = torch.cuda.get_device_properties(on)
    return Hardware(
        processors=gpu.multi_processor_count,
        threads=gpu.max_threads_per_multi_processor,
        shared_memory=gpu.shared_memory_per_multiprocessor,
        tensor_cores=gpu.major >= 8,
        largest_team=gpu.multi_processor_count,
    )

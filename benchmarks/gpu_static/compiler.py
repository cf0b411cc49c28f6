"""Runs the Triton backend as on a GPU, up to the launch itself.

It needs a process without TRITON_INTERPRET, as Triton cannot compile once it interprets.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

import tsengine as te
from tsengine.backends.triton.hardware import Hardware

#: Each counts as having few multiprocessors, so that a few thousand rows are a large batch.
GPUS = {
    "sm_80": (GPUTarget("cuda", 80, 32), Hardware(2, 2048, 164 << 10, True, 2)),
    "sm_86": (GPUTarget("cuda", 86, 32), Hardware(2, 1536, 100 << 10, True, 2)),
    "sm_90": (GPUTarget("cuda", 90, 32), Hardware(2, 2048, 228 << 10, True, 2)),
    "gfx942": (GPUTarget("hip", "gfx942", 64), Hardware(2, 2048, 64 << 10, True, 2)),
}


@dataclass
class Compiled:
    kernel: Any  # Triton's
    plan: Any
    seconds: float  # of processor time, with ptxas

    @property
    def name(self) -> str:
        return str(self.kernel.name.removesuffix("_kernel"))

    def resources(self) -> dict[str, int]:
        """The registers and the spilled bytes are each thread's."""
        if "cubin" in self.kernel.asm:
            report = self._read_cubin(triton.knobs.nvidia.cuobjdump.path, "-res-usage")
            [used] = re.findall(r"REG:(\d+) STACK:(\d+)", report)
        else:
            [used] = re.findall(
                r"(?s)\.vgpr_count: +(\d+).*\.vgpr_spill_count: +(\d+)", self.kernel.asm["amdgcn"]
            )
        metadata = self.kernel.metadata
        sizes = {"warps": metadata.num_warps, "shared": metadata.shared}
        return sizes | {"registers": int(used[0]), "spilled": int(used[1])}

    def machine_code(self) -> str:
        return self._read_cubin(triton.knobs.nvidia.nvdisasm.path, "-c")

    def _read_cubin(self, *command: str) -> str:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.kernel.asm["cubin"])
            file.flush()
            return subprocess.check_output([*command, file.name], text=True)


@contextmanager
def compiling_for(gpu: str) -> Iterator[list[Compiled]]:
    """Yields the list to which each new kernel is added."""
    (target, hardware), kernels, real = GPUS[gpu], [], triton.compile
    on_nvidia = triton.language.constexpr(target.backend == "cuda")

    def compile_only(source: Any, options: dict[str, Any]) -> Any:
        began = sum(os.times()[:4])
        kernel = real(source, target, options)
        seconds, plan = sum(os.times()[:4]) - began, source.constants[(0,)]
        if kernels and kernels[-1].kernel.src.hash() == source.hash():  # again, with more registers
            seconds += kernels.pop().seconds
        kernels.append(Compiled(kernel, plan, seconds))
        used = kernels[-1].resources()
        return mock.MagicMock(
            n_regs=used["registers"], n_spills=used["spilled"] // 4, metadata=kernel.metadata
        )

    with (
        mock.patch("triton.compile", compile_only),
        mock.patch("torch.cuda.device", nullcontext),
        mock.patch("tsengine.backends.triton.takes", return_value=True),
        mock.patch("tsengine.backends.triton.hardware.INTERPRETER", hardware),
        mock.patch("tsengine.backends.triton.launch.CHECKS_FIRST_USE", False),
        mock.patch("tsengine.backends.triton.activations.ON_NVIDIA", on_nvidia),
        te.backend("triton"),
    ):
        yield kernels

"""Compiles what the backend would launch on a GPU, without one.

    python -m tests.gpu.compiler sm_90 "rollout RNN 8" ...

For each case that is named it prints a line of JSON: what its new kernels use. It needs its own
process, as Triton cannot compile once it has been imported to interpret.
"""

import contextlib
import gc
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

import tsengine as te
from tests.gpu.cases import CASES

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


def resources(kernel):
    used = {"name": kernel.name, "warps": kernel.metadata.num_warps}
    used["shared"] = kernel.metadata.shared
    if "cubin" not in kernel.asm:
        code = kernel.asm["amdgcn"]
        used["registers"] = int(re.search(r"\.vgpr_count: +(\d+)", code)[1])
        return used | {"spilled": int(re.search(r"\.vgpr_spill_count: +(\d+)", code)[1])}
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        report = subprocess.check_output(command, text=True)
    used["registers"], used["spilled"] = map(
        int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups()
    )
    # TF32 would break parity, and a vector's load or store would need an aligned pointer.
    banned = re.findall(r"mma\S*\.tf32|(?:ld|st)\.global\S*\.v\d", kernel.asm["ptx"])
    return used | {"banned": sorted(set(banned))}


@contextlib.contextmanager
def compiling_for(target):
    """The backend runs as on a GPU, up to the launch itself. Yields the list of its kernels."""
    kernels, real = [], triton.compile

    def compile_only(source, options):
        kernels.append(real(source, TARGETS[target], options))
        return defaultdict(lambda: lambda *arguments: None)  # by grid

    with (
        mock.patch("triton.compile", compile_only),
        mock.patch("torch.cuda.device", contextlib.nullcontext),
        mock.patch("tsengine.backends.triton.takes", return_value=True),
        te.backend("triton"),
    ):
        yield kernels


if __name__ == "__main__":
    target, *names = sys.argv[1:]
    torch.manual_seed(0)
    gc.disable()  # Triton's front end makes many small objects, and the process is short
    with compiling_for(target) as kernels:
        for name in names or CASES:
            start = sum(os.times()[:4])
            CASES[name]()
            line = {
                "case": name,
                "triton": triton.__version__,
                "kernels": [*map(resources, kernels)],
            }
            print(json.dumps(line | {"seconds": round(sum(os.times()[:4]) - start, 1)}), flush=True)
            kernels.clear()

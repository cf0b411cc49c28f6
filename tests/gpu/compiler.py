"""Compiles what the backend would launch on a GPU, without one.

    python -m tests.gpu.compiler sm_90 "rollout RNN 8" ...

For each case that is named it prints a line of JSON: what its new kernels use. It needs its own
process, as Triton cannot compile once it has been imported to interpret.
"""

import gc
import json
import re
import sys

import torch
import triton

from benchmarks.gpu_static.compiler import compiling_for
from benchmarks.gpu_static.loops import busiest, loops_in
from tests.gpu.cases import CASES


def describe(compiled):
    """TF32 would break parity."""
    code = compiled.kernel.asm.get("ptx", "")
    found = {"tf32": ".tf32" in code, "tensor_cores": bool(re.search(r"mma\S*\.bf16", code))}
    if code and compiled.name != "windows":
        loops = loops_in(compiled.machine_code())
        innermost = [
            loop
            for loop in loops
            if not any(other.lies_in(loop) and other.own["FFMA"] > 32 for other in loops)
        ]
        own = busiest(innermost).own
        found["spills_in_busiest_loop"] = own["LDL"] + own["STL"]
        found["stores_in_busiest_loop"] = own["STG"]
    return {"name": compiled.name} | compiled.resources() | found


if __name__ == "__main__":
    gpu, *names = sys.argv[1:]
    torch.manual_seed(0)
    gc.disable()  # Triton's front end makes many small objects, and the process is short
    with compiling_for(gpu) as kernels:
        for name in names or CASES:
            CASES[name]()
            line = {
                "case": name,
                "triton": triton.__version__,
                "kernels": [*map(describe, kernels)],
            }
            print(json.dumps(line | {"seconds": sum(one.seconds for one in kernels)}), flush=True)
            kernels.clear()

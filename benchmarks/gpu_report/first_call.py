"""What the first call costs in a new process: with an empty kernel cache, and with a full one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch

import tsengine as te
from benchmarks.gpu_report.networks import NETWORKS


def _rollout(name: str, device: str) -> Callable:
    network = NETWORKS[name]().to(device).requires_grad_(False)
    return partial(te.rollout, network, torch.randn(32, network.window, device=device), 2)


def _training(device: str) -> Callable:
    fleet, series = NETWORKS["RNN 8"]().repeat(2).to(device), torch.rand(2, 40, device=device)
    return lambda: te.train(fleet, series, epochs=1, progress=False)


CALLS = {
    f"First rollout of the {name}": partial(_rollout, name)
    for name in ("MLP", "CNN", "RNN 8", "LSTM 64")
} | {"First training of the RNN 8": _training}


def measure(name: str, device: str) -> dict:
    command = [sys.executable, "-m", "benchmarks.gpu_report.first_call", name, device]
    results = {}
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TRITON_CACHE_DIR": cache, "TSENGINE_BACKEND": "triton"}
        for state in ("cold_cache", "warm_cache"):
            child = subprocess.run(
                command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            if child.returncode:
                raise RuntimeError(child.stderr[-1200:])
            results[state] = json.loads(child.stdout.splitlines()[-1])
    return results


def time_calls(name: str, device: str) -> dict[str, float]:
    """Importing Triton counts. Importing torch, and starting CUDA, do not."""
    call, seconds = CALLS[name](device), {}
    wait = torch.get_device_module(device).synchronize
    wait()
    for which in ("first_call_s", "second_call_s"):
        began = time.perf_counter()
        call()
        wait()
        seconds[which] = time.perf_counter() - began
    return seconds


if __name__ == "__main__":
    print(json.dumps(time_calls(*sys.argv[1:])))

"""`tsengine info`."""

import os
import platform
from importlib.metadata import distributions
from typing import Annotated

from typer import Option

from tsengine.cli.output.terminal import show, stdout
from tsengine.cli.startup import importing

_PACKAGES = ("torch", "numpy", "pandas", "pyarrow", "duckdb")
_EXTRAS = ("triton", "matplotlib", "openpyxl")
_SETTINGS = ("TSENGINE_BACKEND", "TSENGINE_ISA", "TRITON_INTERPRET", "OMP_NUM_THREADS")


def info(
    check: Annotated[
        bool, Option("--check", help="Also tests each backend against the float64 reference.")
    ] = False,
) -> None:
    """Shows the versions and the hardware in use."""
    with importing():
        import torch

        from tsengine.backends import instruction_set, instruction_sets, triton

    gpus = [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    kernels = "Triton's kernels" if triton.installed() else "plain torch (no Triton)"
    settings = [f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ]
    summary = {
        "tsengine": _version("tsengine"),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "Packages": ", ".join(f"{name} {_version(name)}" for name in _PACKAGES),
        "Extras": ", ".join(f"{name} {_version(name)}" for name in _EXTRAS),
        "CPU": f"instruction set {instruction_set()}, of {', '.join(instruction_sets())}",
        "Threads": str(torch.get_num_threads()),
        "GPU": f"{', '.join(gpus)}, with {kernels}" if gpus else "none that torch can use",
        "Settings": ", ".join(settings) or "none",
    }
    show(summary, stdout)
    if check:
        from tsengine.cli import self_test

        self_test.run()


def _version(package: str) -> str:
    return next((one.version for one in distributions(name=package)), "not installed")

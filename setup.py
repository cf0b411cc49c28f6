"""Builds the C++ kernels. Everything else about the package is in pyproject.toml."""

import os
import shlex
import subprocess
import sysconfig
import warnings
from glob import glob
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup


def is_clang() -> bool:
    compiler = shlex.split(os.environ.get("CXX") or sysconfig.get_config_var("CXX"))
    return b"clang" in subprocess.run([*compiler, "--version"], capture_output=True).stdout


def write_layer_includes(folder: Path) -> str:
    """A header that includes each layer's, so that a new layer is one new file."""
    names = sorted({path.name for path in Path("csrc/layers").glob("*.h")} - {"graph.h"})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "every_layer.h").write_text("".join(f'#include "layers/{name}"\n' for name in names))
    return str(folder)


# GCC's OpenMP is the one in torch's wheels, so the two share a pool of threads. Clang's is often
# absent, and would be a second pool: there the kernels start plain threads.
THREADS = ["-fopenmp-simd", "-pthread"] if is_clang() else ["-fopenmp"]
FLAGS = [
    *THREADS,
    "-O3",
    "-g0",
    "-ffp-contract=off",  # only written-out fused multiply-adds, so every code path rounds alike
    "-fno-math-errno",  # these two change no result, and let sqrt and selections vectorise
    "-fno-trapping-math",
    "-fno-wrapv",  # Python's own flags turn it on, which hinders loop optimisation
    "-Wall",
    "-Wextra",
    "-Wno-psabi",  # vectors never cross between files
]
SANITIZERS = ["-fsanitize=address,undefined"] if os.environ.get("TSENGINE_SANITIZE") else []
if SANITIZERS:
    FLAGS += [*SANITIZERS, "-fno-sanitize-recover=all", "-O1", "-g1"]
if os.environ.get("TSENGINE_WERROR"):
    FLAGS.append("-Werror")
if os.environ.get("TSENGINE_EMULATE_AVX512"):
    FLAGS.append("-DTSENGINE_EMULATE_AVX512")

KERNELS = Pybind11Extension(
    "tsengine.backends.cpu._kernels",
    sorted(glob("csrc/**/*.cpp", recursive=True)),
    depends=sorted(glob("csrc/**/*.h", recursive=True)),
    include_dirs=["csrc", write_layer_includes(Path("build/generated"))],
    cxx_std=17,
    extra_compile_args=FLAGS,
    extra_link_args=THREADS + SANITIZERS,
)

# Their replacement needs setuptools 77, which a GPU host without a package index may lack.
warnings.filterwarnings("ignore", "License classifiers are deprecated")

with ParallelCompile("TSENGINE_BUILD_JOBS"):
    # The editable install of `make` takes its kernels from a wheel.
    setup(ext_modules=[] if os.environ.get("TSENGINE_PREBUILT") else [KERNELS])

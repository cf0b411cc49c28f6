"""Builds the C++ kernels. Everything else about the package is in pyproject.toml."""

import os
import warnings
from glob import glob
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext


def write_layer_includes(folder: Path) -> str:
    """A header that includes each layer's, so that a new layer is one new file."""
    names = sorted({path.name for path in Path("csrc/layers").glob("*.h")} - {"graph.h"})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "every_layer.h").write_text("".join(f'#include "layers/{name}"\n' for name in names))
    return str(folder)


def needs_recompile(_object: str, source: str) -> bool:
    """csrc/isa takes nearly all of the time, and is the same for every Python and pybind11."""
    return not (SHARED_OBJECTS and source.startswith("csrc/isa/"))


class BuildKernels(build_ext):
    """Names each file even in a quiet build, which is otherwise silent for minutes."""

    def build_extensions(self) -> None:
        compile_file = self.compiler._compile

        def announced(target: str, source: str, *arguments: object) -> None:
            print(f"Compiling {source}\n", end="", flush=True)  # one write, as threads share it
            compile_file(target, source, *arguments)

        self.compiler._compile = announced
        self.build_temp = SHARED_OBJECTS or self.build_temp
        super().build_extensions()


# A folder for several builds of the same sources with the same compiler. It must start empty.
SHARED_OBJECTS = os.environ.get("TSENGINE_SHARED_OBJECTS")

# There is no -fopenmp: csrc/threads.cpp finds torch's runtime when the module is imported.
FLAGS = [
    "-pthread",
    "-fopenmp-simd",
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
    extra_link_args=["-pthread", *SANITIZERS],
    libraries=["dl"],
)

# Their replacement needs setuptools 77, which a GPU host without a package index may lack.
warnings.filterwarnings("ignore", "License classifiers are deprecated")

with ParallelCompile("TSENGINE_BUILD_JOBS", needs_recompile=needs_recompile):
    setup(
        # The editable install of `make` takes its kernels from a wheel.
        ext_modules=[] if os.environ.get("TSENGINE_PREBUILT") else [KERNELS],
        cmdclass={"build_ext": BuildKernels},
    )

"""Builds the C++ kernels. Everything else about the package is in pyproject.toml."""

import os
from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

FLAGS = [
    "-O3",
    "-g0",
    "-fopenmp",
    "-ffp-contract=off",  # only written-out fused multiply-adds, so every code path rounds alike
    "-fno-math-errno",  # these two change no result, and let sqrt and selections vectorise
    "-fno-trapping-math",
    "-fno-wrapv",  # Python's own flags turn it on, which hinders loop optimisation
    "-Wall",
    "-Wextra",
    "-Wno-psabi",  # vectors never cross between files
]
if os.environ.get("TSENGINE_WERROR"):
    FLAGS.append("-Werror")
if os.environ.get("TSENGINE_EMULATE_AVX512"):
    FLAGS.append("-DTSENGINE_EMULATE_AVX512")

with ParallelCompile():
    setup(
        ext_modules=[
            Pybind11Extension(
                "tsengine.backends.cpu._kernels",
                sorted(glob("csrc/**/*.cpp", recursive=True)),
                depends=sorted(glob("csrc/**/*.h", recursive=True)),
                include_dirs=["csrc"],
                cxx_std=17,
                extra_compile_args=FLAGS,
                extra_link_args=["-fopenmp"],
            )
        ]
    )

"""Compiles the benchmarks' GPU kernels without a GPU, and reads their machine code."""

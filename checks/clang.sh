#!/usr/bin/env bash
# Builds with Clang, where plain threads replace OpenMP, and runs the core tests on two threads.
source checks/common.sh
python=$root/.venv/bin/python
require_command clang++ clang

announce "$(clang++ --version | head -n 1)"
CC=clang CXX=clang++ build_package "$python"
if grep -qE 'GOMP_|__kmpc_' tsengine/backends/cpu/*.so; then fail "The Clang build calls OpenMP."; fi
OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive core_tests "$python" "$@"

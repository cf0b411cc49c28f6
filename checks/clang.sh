#!/usr/bin/env bash
# Builds with Clang, and runs the core tests on two threads.
source checks/common.sh
python=$root/.venv/bin/python
require_command clang++ clang

announce "$(clang++ --version | head -n 1)"
CC=clang CXX=clang++ build_package "$python"
OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive core_tests "$python" "$@"

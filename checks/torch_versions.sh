#!/usr/bin/env bash
# Forecasts and runs the core, drop-in and import tests with one wheel, under the oldest and the
# newest torch. Their environments take gigabytes, so they stay in build/ for the next run.
source checks/common.sh

for version in ${TORCH_VERSIONS:-2.11.0 2.16.0}; do
  announce "torch $version"
  env=$root/build/torch-$version
  [[ -d $env ]] || "$PYTHON" -m venv "$env"
  install_into "$env" "torch==$version" hypothesis pytest "$root"/build/wheel/*.whl
  install_into "$env" --no-deps --force-reinstall "$root"/build/wheel/*.whl
  smoke_test "$env"
  OMP_NUM_THREADS=1 core_tests "$env/bin/python" tests/nn tests/importers/torch \
    --ignore tests/nn/test_gpu.py "$@" # which needs a Triton that can interpret the kernels
done

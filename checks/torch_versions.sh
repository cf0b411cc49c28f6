#!/usr/bin/env bash
# Runs the core, drop-in and import tests with one wheel, under the oldest and the newest torch.
source checks/common.sh
first=$(torch_environment "${torch_versions[0]}")

borrowing_environment env "$first"
install_into env hypothesis pytest "$root"/build/wheel/*.whl
for version in "${torch_versions[@]}"; do
  announce "torch $version"
  lender=$(torch_environment "$version")
  borrow env "$lender"
  OMP_NUM_THREADS=1 core_tests "$PWD/env/bin/python" tests/nn tests/importers/torch \
    --ignore tests/nn/test_gpu.py "$@" # which needs a Triton that can interpret the kernels
done

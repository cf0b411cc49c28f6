#!/usr/bin/env bash
# Builds the sdist and runs the tests with the oldest libraries that pyproject.toml accepts.
# torch and the test tools come from .venv. Arguments go to pytest.
source checks/common.sh
env=$root/build/oldest

requirements() {
  "$root/.venv/bin/python" "$root/checks/requirements.py" "$@"
}

announce "The oldest supported libraries"
requirements --oldest build core dask excel keras plot | grep -v '^torch=' | tee oldest.txt
requirements test > test.txt
borrowing_environment "$env"
install_into "$env" --no-warn-conflicts -r oldest.txt -r test.txt
TSENGINE_SHARED_OBJECTS=$root/build/objects install_into "$env" \
  --no-build-isolation --no-deps --ignore-installed "$root"/build/wheel/*.tar.gz

smoke_test "$env"
# No library's version bears on the instruction set, so a test that tries each gets only the baseline.
OMP_NUM_THREADS=1 run_tests "$env/bin/python" -m pytest -n 2 --dist worksteal \
  -k 'not triton and not avx' \
  -o testpaths="$(echo tests/{cli,data,forecast,jobs,compatibility,importers/keras} \
    tests/engine/test_files.py tests/test_{errors,metrics,progress}.py)" "$@"

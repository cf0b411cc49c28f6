# What the release checks share. They start in the checkout, and work in a folder outside it.
set -euo pipefail
unset PYTHONPATH PYTHONDONTWRITEBYTECODE TSENGINE_BACKEND TSENGINE_ISA

root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

announce() {
  printf '\n== %s\n' "$*"
}

fail() {
  echo "$*" >&2
  exit 1
}

# require_command COMMAND PACKAGE
require_command() {
  command -v "$1" > /dev/null || fail "$1 is missing. On Debian: apt-get install $2"
}

# install_into ENVIRONMENT REQUIREMENT...
install_into() {
  "$1/bin/python" -m pip install --quiet --no-compile "${@:2}"
}

site_packages() {
  "$1/bin/python" -c "import sysconfig; print(sysconfig.get_path('purelib'))"
}

# borrowing_environment ENVIRONMENT: a new one that sees the packages of .venv behind its own.
# Python reads no .pth file in a folder that a .pth file names, so the editable install stays out.
borrowing_environment() {
  "$root/.venv/bin/python" -m venv --clear --without-pip "$1"
  site_packages "$root/.venv" > "$(site_packages "$1")/borrowed.pth"
}

# smoke_test ENVIRONMENT: its `tsengine` must train networks that continue a weekly pattern.
smoke_test() {
  "$1/bin/python" "$root/checks/smoke_test.py"
}

# build_package PYTHON...: compiles the checkout's package into the current folder.
build_package() {
  local build=(setup.py --quiet build_ext --build-lib "$scratch" --build-temp "$scratch/objects")
  cp -r "$root/tsengine" .
  rm -f tsengine/backends/cpu/*.so
  (cd "$root" && TSENGINE_WERROR=1 "$@" "${build[@]}")
}

# run_tests PYTEST...: runs a copy of the tests, which cannot import the checkout's package.
run_tests() {
  cp -r "$root"/{tests,benchmarks,pyproject.toml} .
  PYTEST_ADDOPTS="--quiet -k 'not triton and not emulated'" "$@"
}

# core_tests PYTHON PYTEST_ARGUMENT...: without Inductor, whose compiling would double the time.
core_tests() {
  run_tests "$1" -m pytest tests/test_portability.py \
    tests/backends/test_{activations,determinism}.py \
    tests/engine/test_{files,network,rollout,training}.py tests/ops/test_library.py \
    --deselect tests/ops/test_library.py::test_the_public_calls_compile_into_one_graph "${@:2}"
}

# emulated_tests PYTHON...
emulated_tests() {
  OMP_NUM_THREADS=1 PYTHONPATH=. run_tests "$@" "$root/checks/pytest_on_baseline.py" \
    tests/test_portability.py tests/backends/test_activations.py
}

# What the release checks share. They start in the checkout, and work in a folder outside it.
set -euo pipefail
unset PYTHONPATH PYTHONDONTWRITEBYTECODE TSENGINE_BACKEND TSENGINE_ISA

root=$PWD
read -ra torch_versions <<< "${TORCH_VERSIONS:-2.11.0 2.16.0}"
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

# borrow ENVIRONMENT LENDER: the first sees the packages of the second behind its own.
# Python reads no .pth file in a folder that a .pth file names, so an editable install stays out.
borrow() {
  site_packages "$2" > "$(site_packages "$1")/borrowed.pth"
}

# borrowing_environment ENVIRONMENT [LENDER]: a new one, which by default borrows from .venv.
borrowing_environment() {
  local lender=${2:-$root/.venv}
  "$lender/bin/python" -m venv --clear --without-pip "$1"
  borrow "$1" "$lender"
}

# torch_environment VERSION: prints its path. It takes gigabytes, so it stays for the next run.
torch_environment() {
  local env=$root/build/torch-$1
  if ! "$env/bin/python" -m pip show --quiet torch 2> /dev/null; then
    "$PYTHON" -m venv "$env" && install_into "$env" "torch==$1" >&2 || return
  fi
  echo "$env"
}

# conda_environment FOLDER PACKAGE...: from conda-forge, unless the folder is there already.
conda_environment() {
  [[ ! -d $1 ]] || return 0
  command -v micromamba > /dev/null || fail "micromamba is missing, and it installs ${*:2}"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# smoke_test ENVIRONMENT: its `tsengine` must share torch's threads, and continue a weekly pattern.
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

#!/usr/bin/env bash
# Runs the tests of the C++ kernels, and the fuzzers at length, under ASan and UBSan.
# Arguments go to pytest. Without a path among them, it runs the list below.
# TSENGINE_FUZZ multiplies the fuzzers' cases, and TSENGINE_DRAWS the random graphs of the property
# tests. TSENGINE_EMULATE_AVX512=1 adds the 16-lane logic.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$PWD/.venv/bin/python
copy=build/sanitize${TSENGINE_EMULATE_AVX512:+-emulated}
kernel_tests="tests/hardening tests/ops tests/backends tests/engine tests/test_portability.py"
# Other backends and torch's compiler; measures of memory, which ASan holds back; and start-up.
left_out="triton or [reference or opcheck or compile or test_leaks or sixteen_lanes"
left_out+=" or test_choice or race_to_load"

# setuptools compiles again only if a source is newer than the extension.
mkdir -p $copy
cmp -s setup.py $copy/setup.py || rm -f $copy/built/tsengine/backends/cpu/*.so
TSENGINE_SANITIZE=1 "$python" -W ignore setup.py --quiet build_ext \
  --build-lib $copy/built --build-temp $copy/objects

# The tests run in a copy of the tree, so that the processes they start load this build too.
rm -rf $copy/tsengine $copy/tests
tar -c --exclude '*.so' tsengine tests pyproject.toml setup.py | tar -x -C $copy
cp $copy/built/tsengine/backends/cpu/*.so $copy/tsengine/backends/cpu
cd $copy

# Python and torch are not instrumented, so the runtimes must come first. Fresh memory reads as
# NaN, and an abort makes pytest name the test.
library() { "${CXX:-g++}" -print-file-name="$1"; }
export LD_PRELOAD="$(library libasan.so) $(library libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0:abort_on_error=1:malloc_fill_byte=255:max_malloc_fill_size=1048576
export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
export OMP_NUM_THREADS=1 PYTHONPATH=$PWD TSENGINE_FUZZ=${TSENGINE_FUZZ:-5}

# A report goes straight to the terminal, since only Python's own output is captured.
exec "$python" -m pytest --quiet --capture=sys -o testpaths="$kernel_tests" \
  --ignore tests/backends/test_memory.py -k "not ($left_out)" "$@"

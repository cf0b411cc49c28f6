#!/usr/bin/env bash
# Cross-compiles the extension for macOS on arm64 with Zig's Clang, and lists what it links to.
# The headers are those of conda-forge's Python for macOS. Nothing here runs the result.
source checks/common.sh
tools=$root/build/macos
require_command llvm-objdump llvm

[[ -d $tools/zig ]] || install_into "$root/.venv" --target "$tools/zig" ziglang==0.15.2
conda_environment "$tools/python" --platform osx-arm64 --no-deps python=3.11

announce "macOS on arm64"
zig="$tools/zig/ziglang/zig c++ -target aarch64-macos.11.0 -I$tools/python/include/python3.11"
export CC=$zig CXX=$zig LDSHARED="$zig -shared -undefined dynamic_lookup"
LDCXXSHARED=$LDSHARED build_package "$root/.venv/bin/python"

kernels=$(echo tsengine/backends/cpu/*.so)
llvm-objdump --macho --private-header --dylibs-used "$kernels"
llvm-objdump --macho --exports-trie "$kernels" | grep -F _PyInit__kernels
# Python's symbols are left to the loader, which would report any other only on a Mac.
if llvm-nm -m "$kernels" | grep -F '(undefined)' | grep -vE ' __?Py|\(from '; then
  fail "Neither macOS nor Python has these symbols."
fi

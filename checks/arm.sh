#!/usr/bin/env bash
# Cross-compiles for aarch64, and runs the NEON kernels on an emulated Neoverse N1.
source checks/common.sh
sysroot=$root/build/arm
python=(qemu-aarch64 -cpu neoverse-n1 -L "$sysroot" "$sysroot/usr/bin/python3")
require_command qemu-aarch64 qemu-user
require_command aarch64-linux-gnu-g++ g++-aarch64-linux-gnu

announce "aarch64"
[[ -f $sysroot/created ]] || (cd "$root" && checks/arm_sysroot.sh)
CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ CPPFLAGS="-idirafter $sysroot/usr/include" \
  build_package "${python[@]}"
emulated_tests "${python[@]}"

#!/usr/bin/env bash
# Runs the wheel on an emulated Nehalem, which has SSE4.2 and faults on any AVX instruction.
source checks/common.sh
python=$root/.venv/bin/python
require_command qemu-x86_64 qemu-user

announce "x86-64 without AVX"
"$python" -m zipfile --extract "$root"/build/wheel/*.whl .
emulated_tests qemu-x86_64 -cpu Nehalem "$python"

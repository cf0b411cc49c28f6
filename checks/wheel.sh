#!/usr/bin/env bash
# Checks the files of the sdist and the wheel, and then tries the wheel in a new environment.
source checks/common.sh

"$root/.venv/bin/python" "$root/checks/package_contents.py" "$root/build/wheel"

if [[ $(uname) == Linux ]]; then
  "$root/build/builder/bin/auditwheel" show "$root"/build/wheel/*-manylinux*.whl | tr '\n' ' ' |
    grep -oE 'consistent with the following platform tag: "manylinux\w+"' ||
    fail "auditwheel finds the wheel fit for no manylinux."
fi

borrowing_environment env
install_into env --no-deps --ignore-installed "$root"/build/wheel/*.whl
smoke_test env

# To compare the stub's names with the module's, mypy need read no other source.
printf '[mypy]\nfollow_imports = skip\n' > mypy.ini
env/bin/python -m mypy.stubtest --mypy-config-file mypy.ini tsengine.backends.cpu._kernels

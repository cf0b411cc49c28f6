#!/usr/bin/env bash
# Checks the files of the sdist and the wheel, and then tries the wheel in a new environment.
source checks/common.sh

"$root/.venv/bin/python" "$root/checks/package_contents.py" "$root/build/wheel"
[[ $(uname) != Linux ]] || audit "$root"/build/wheel/*.whl

borrowing_environment env
install_into env --no-deps --ignore-installed "$root"/build/wheel/*.whl
smoke_test env

# To compare the stub's names with the module's, mypy need read no other source.
printf '[mypy]\nfollow_imports = skip\n' > mypy.ini
env/bin/python -m mypy.stubtest --mypy-config-file mypy.ini tsengine.backends.cpu._kernels

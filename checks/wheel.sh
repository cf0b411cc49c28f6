#!/usr/bin/env bash
# Tries the wheel in an environment of its own, which saves time by borrowing the dependencies of
# .venv. A folder named in a .pth file does not bring its own, so the editable install stays out.
source checks/common.sh
python=$root/.venv/bin/python

site_packages() {
  "$1" -c "import sysconfig; print(sysconfig.get_path('purelib'))"
}

"$python" "$root/checks/contents.py" "$root/build/wheel"

"$python" -m venv --without-pip env
site_packages "$python" > "$(site_packages env/bin/python)/borrowed.pth"
install_into env --no-deps --ignore-installed "$root"/build/wheel/*.whl
forecast env

# To compare the stub's names with the module's, mypy need read no other source.
printf '[mypy]\nfollow_imports = skip\n' > mypy.ini
env/bin/python -m mypy.stubtest --mypy-config-file mypy.ini tsengine.backends.cpu._kernels

#!/usr/bin/env bash
# Installs the wheel, the sdist and the last commit, each in a clean environment, and forecasts.
source checks/common.sh

for package in "$root"/build/wheel/*.{whl,tar.gz} "git+file://$root"; do
  announce "pip install $package"
  "$PYTHON" -m venv --clear env
  install_into env --constraint "$root/requirements-dev.txt" "$package"
  smoke_test env
done

#!/usr/bin/env bash
# Installs the wheel in dist/ and the last commit, each with its dependencies in a new environment.
# Each must then forecast under the oldest and the newest torch, which the environment borrows.
source checks/common.sh
tag=$("$PYTHON" -c "import sys; print('cp%d%d' % sys.version_info[:2])")
first=$(torch_environment "${torch_versions[0]}")

for package in "$root"/dist/*-"$tag"-*.whl "git+file://$root"; do
  announce "pip install $package"
  borrowing_environment env "$first"
  install_into env "$package"
  for version in "${torch_versions[@]}"; do
    announce "${package##*/} under torch $version"
    lender=$(torch_environment "$version")
    borrow env "$lender"
    env/bin/python -m pip check
    smoke_test env
  done
done

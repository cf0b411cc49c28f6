#!/usr/bin/env bash
# Unpacks Debian's Python for aarch64, with torch and pytest, in build/arm. It installs nothing in
# the system, and needs no root.
source checks/common.sh
sysroot=$root/build/arm
require_command apt-get apt

rm -rf "$sysroot"
mkdir -p "$sysroot" lists/partial cache/archives/partial
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=true)
apt+=(-o "Dir::State::lists=$PWD/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$PWD/cache")
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends \
  python3 libpython3-dev libstdc++6 libgomp1
for package in cache/archives/*.deb; do dpkg-deb --extract "$package" "$sysroot"; done

python=$(readlink "$sysroot/usr/bin/python3")
install_into "$root/.venv" --target "$sysroot/usr/lib/python3/dist-packages" --no-warn-conflicts \
  --platform=manylinux{2014,_2_{17..28}}_aarch64 --python-version "${python#python}" \
  --only-binary :all: torch==2.11.0 numpy psutil safetensors rich hypothesis pytest pybind11 setuptools
touch "$sysroot/created"

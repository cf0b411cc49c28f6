name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    env:
      # pip prefers this page's CPU build to PyPI's, which would put 5 GB of CUDA on a disk of 14.
      PIP_FIND_LINKS: https://download.pytorch.org/whl/cpu/torch/
      PIP_NO_CACHE_DIR: "1"
      # Warnings are errors, and later versions of GCC give a false one.
      CC: gcc-12
      CXX: g++-12
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

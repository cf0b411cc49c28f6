#!/usr/bin/env bash
# Runs examples/libraries with darts and neuralforecast, which stay in build/ for the next run.
# torch and the other dependencies come from .venv, and tsengine from the checkout.
source checks/common.sh
env=$root/build/libraries

[[ -d $env ]] || borrowing_environment "$env"
install_into "$env" -r "$root/examples/libraries/requirements.txt"

for example in "$root"/examples/libraries/from_*.py; do
  announce "${example#"$root/"}"
  PYTHONPATH=$root "$env/bin/python" "$example"
done

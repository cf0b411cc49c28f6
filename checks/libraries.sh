#!/usr/bin/env bash
# Runs examples/libraries and the README with darts and neuralforecast, which stay in build/.
# torch and the other dependencies come from .venv, and tsengine from the checkout.
source checks/common.sh
env=$root/build/libraries

[[ -d $env ]] || borrowing_environment "$env"
install_into "$env" -r "$root/examples/libraries/requirements.txt"

for example in "$root"/examples/libraries/from_*.py; do
  announce "${example#"$root/"}"
  PYTHONPATH=$root "$env/bin/python" "$example"
done

announce "README.md"
cd "$root"
RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1 \
  "$env/bin/python" -m pytest --quiet tests/test_docs.py -k README

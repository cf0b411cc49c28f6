"""Checks that tsengine chooses the baseline instruction set, and then runs pytest.

One process does both, because an emulator takes long to import torch.
"""

import platform
import sys

import pytest

import tsengine as te

if te.instruction_set() != "baseline":
    sys.exit(f"this CPU should get the baseline instruction set, not {te.instruction_set()}")
print(f"{platform.machine()} chooses the baseline instruction set")
sys.exit(pytest.main())

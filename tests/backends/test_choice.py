import os
import subprocess
import sys

import pytest
import torch

import tsengine as te
from tsengine.backends import backend_for
from tsengine.backends.cpu import CpuBackend
from tsengine.backends.reference import ReferenceBackend

CPU = torch.zeros(1)


def test_the_default_is_the_kernels_on_the_best_instruction_set():
    assert isinstance(backend_for(CPU), CpuBackend)
    assert te.instruction_set() == te.instruction_sets()[0]


def test_a_block_forces_a_backend_and_then_restores_it():
    with te.backend("cpu", isa="baseline"):
        with te.backend("reference"):
            assert isinstance(backend_for(CPU), ReferenceBackend)
        assert backend_for(CPU).isa == "baseline"
    assert te.instruction_set() == te.instruction_sets()[0]


def test_a_forced_backend_that_cannot_do_the_work_raises():
    with te.backend("triton"), pytest.raises(RuntimeError, match="'triton' has no kernels"):
        te.ops.windows(torch.zeros(5), 2)
    with te.backend("cpu"), pytest.raises(RuntimeError, match="'cpu' has no kernels"):
        backend_for(torch.zeros(1, device="meta"))


@pytest.mark.parametrize(("name", "isa"), [("fast", None), ("cpu", "mmx")])
def test_unknown_names_are_refused(name, isa):
    with pytest.raises(ValueError, match="must be one of"), te.backend(name, isa=isa):
        pass


def python(code, **environment):
    command = [sys.executable, "-c", f"import sys, tsengine as te; {code}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_the_environment_forces_both():
    code = "print(te.instruction_set(), te.backends.forced())"
    result = python(code, TSENGINE_ISA="baseline", TSENGINE_BACKEND="reference")
    assert result.stdout.split() == ["baseline", "reference"]
    assert "TSENGINE_ISA on this machine must be" in python(code, TSENGINE_ISA="mmx").stderr


def test_importing_the_package_does_not_import_torch():
    assert python("print('torch' in sys.modules)").stdout.strip() == "False"

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import tsengine as te
from tsengine.backends import backend_for, triton
from tsengine.backends.cpu import CpuBackend
from tsengine.backends.passes import PASSES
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
    for name in ("cpu", "triton"):
        with te.backend(name), pytest.raises(RuntimeError, match=f"'{name}' has no kernels"):
            backend_for(torch.zeros(1, device="meta"))
    code = "import torch; te.ops.windows(torch.zeros(5), 2)"
    refusal = python(code, TSENGINE_BACKEND="triton", TRITON_INTERPRET="0").stderr
    assert "'triton' has no kernels for tensors on cpu" in refusal


def test_the_cpu_engine_never_imports_triton():
    code = """import torch
from tsengine.backends.triton import describe_launches
network = te.Network(3, [te.layers.GRU(2), te.layers.Last(), te.layers.Dense(1)])
te.rollout(network, torch.zeros(1, 3), 2).sum().backward()
print(describe_launches(network.architecture.graph), "triton" in sys.modules)"""
    assert python(code).stdout.strip() == "one Triton launch False"


def test_without_triton_a_gpu_gets_plain_torch_and_a_warning(monkeypatch):
    on_gpu = SimpleNamespace(is_cpu=False, is_cuda=True, device="cuda:0")
    assert backend_for(on_gpu) is triton.load(frozenset(PASSES))
    monkeypatch.setattr(triton, "takes", lambda tensor: False)
    with pytest.warns(RuntimeWarning, match="need Triton"):
        assert isinstance(backend_for(on_gpu), ReferenceBackend)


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


def test_a_forced_backend_also_takes_the_gradient_on_another_thread(monkeypatch):
    network = te.Network(2, [te.layers.Flatten(), te.layers.Dense(1, bias=False)])
    monkeypatch.setattr(CpuBackend, "backward", None)
    with te.backend("reference"), ThreadPoolExecutor(1) as pool:
        pool.submit(network(torch.ones(3, 2)).sum().backward).result()
    assert network.weights.grad.tolist() == [[3, 3]]

"""Any `forward` gives torch's outputs, gradients and side effects, whatever changes later."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tsengine as te
from tests.nn.compiler import programs
from tests.nn.witness import kernels
from tsengine.nn.compiler import backend

pytestmark = pytest.mark.filterwarnings("ignore:tsengine fuses nothing")

WRAPPERS = {
    "accelerate": lambda model: te.accelerate(model, None),
    "compile": lambda model: torch.compile(model, backend=backend),
}
MODES = {"first": torch.enable_grad, "all": torch.enable_grad, "second": torch.enable_grad}
MODES |= {"no_grad": torch.no_grad, "inference": torch.inference_mode}
calls = st.tuples(
    st.lists(st.sampled_from(programs.CHANGES), max_size=2),
    st.sampled_from([4, 4, 4, 1, 3, 5, 6]),
    st.sampled_from(list(MODES)),
)


def gradients(outputs, leaves, mode):
    """Of the first output alone, or of all, or of the size of their gradient."""
    used = [y for y in outputs[: 1 if mode == "first" else 2] if y is not None and y.requires_grad]
    if not used:
        return None
    loss = sum((y.sin() * torch.randn(y.shape)).sum() for y in used)
    found = torch.autograd.grad(loss, leaves, allow_unused=True, create_graph=mode == "second")
    terms = [g.square().sum() for g in found if g is not None and g.requires_grad]
    if not terms:
        return found
    return found, torch.autograd.grad(sum(terms), leaves, allow_unused=True)


def history(body, script, wrap):
    """All that can be seen after each call."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    scope = programs.scope_of(body)
    module = scope["Model"]().double()
    model = wrap(module)
    scope["model"] = model if isinstance(model, scope["Model"]) else module
    for changes, batch, mode in script:
        for change in changes:
            exec(change, scope)
        x = torch.randn(batch, programs.STEPS, programs.WIDTH).double().requires_grad_()
        with MODES[mode]():
            outputs = model(x)
        leaves = [x, *(p for p in module.parameters() if p.requires_grad)]
        tensors = [y for y in outputs if y is not None]
        yield {
            "outputs": outputs,
            "layouts": [(y.is_contiguous(), y.requires_grad) for y in tensors],
            "aliases": len({y.untyped_storage().data_ptr() for y in (x, *tensors)}),
            "gradients": gradients(outputs, leaves, mode),
            "buffers": [buffer.clone() for buffer in module.buffers()],
            "state": (module.calls, module.latest, scope["Model"].total, list(scope["LOG"])),
            "draws": (torch.rand(1), random.random(), np.random.random()),
        }


def assert_exact(body, script, wrapper):
    torch.compiler.reset()
    expected = list(history(body, script, lambda model: model))
    got = list(history(body, script, WRAPPERS[wrapper]))
    torch.testing.assert_close(got, expected, rtol=1e-7, atol=1e-9, equal_nan=True)


@settings(max_examples=20)
@given(programs.bodies, st.lists(calls, min_size=2, max_size=4), st.sampled_from(list(WRAPPERS)))
def test_a_random_forward_is_exact(forced, body, script, wrapper):
    assert_exact(body, script, wrapper)


def test_all_supported_statements_are_fused(forced):
    script = [([], 4, "all"), ([], 4, "second")]
    assert_exact(programs.SUPPORTED, script, "compile")
    with kernels() as seen:
        next(history(programs.SUPPORTED, script, WRAPPERS["accelerate"]))
    assert seen == ["region"] * 2  # the second reads a result of the first


@pytest.mark.parametrize("kind", ["UNSUPPORTED", "IN_PLACE", "RANDOM", "STATE", "GRADIENTS"])
def test_each_other_statement_between_two_layers(forced, kind):
    body = [line for one in getattr(programs, kind) for line in (one, "h = self.dense(h).tanh()")]
    assert_exact(body, [([], 6, "all"), ([], 6, "all")], "accelerate")


def test_each_change_is_followed(forced):
    body = [
        "h = self.norm(self.dense(self.dropout(self.lstm(h)[0]))) * self.gain * SCALE",
        "h = h * type(self).shared + self.settings['shift']",
        "if FLAG or self.merged:\n    h = -h",
    ]
    script = [([], 4, "first"), *(([change], 4, "first") for change in programs.CHANGES)]
    assert_exact(body, script, "accelerate")

"""The fast dropout is torch's, bit for bit, and leaves the same random numbers to come."""

import threading
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from tests.strategies import DTYPES, seeds
from tsengine.backends.cpu import CpuBackend
from tsengine.ops import dropout as module
from tsengine.ops.dropout import dropout, dropout_mask

LAYOUTS = [
    lambda x: x,
    lambda x: x.permute(2, 0, 1),
    lambda x: x[:, ::2].mT,
    lambda x: x[:1].expand(5, -1, -1),
]


@settings(max_examples=40)
@given(seeds, st.integers(0, 1300), st.floats(0, 1), st.sampled_from(DTYPES), st.data())
def test_the_same_result_gradient_and_generator(isa, seed, drawn_before, p, dtype, data):
    x = torch.randn(3, 78, data.draw(st.integers(36, 60)), dtype=dtype, requires_grad=True)
    layout, outcomes = data.draw(st.sampled_from(LAYOUTS)), []
    for run in (dropout, torch.dropout):
        torch.manual_seed(seed)
        torch.rand(drawn_before), torch.randn(1)  # the second leaves a spare normal in the state
        y = run(layout(x), p, True)
        state = torch.get_rng_state()
        outcomes.append((y, torch.autograd.grad(y.sum(), x), state, torch.randn(3)))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("count", [10, 5000])
def test_the_mask_alone(count):
    ones = torch.ones(count)
    with torch.random.fork_rng(devices=[]):
        expected = torch.dropout(ones, 0.3, True)
    assert torch.equal(dropout_mask(ones, 0.3), expected)


def test_the_kernel_runs_only_where_nothing_watches():
    x = torch.ones(5000)
    dropout(x, 0.5, True)
    with mock.patch.object(CpuBackend, "dropout_mask", side_effect=KeyError):
        with pytest.raises(KeyError):
            dropout(x, 0.5, True)
        assert "bernoulli" in make_fx(lambda x: dropout(x, 0.5, True))(x).code
        assert dropout(x, 0.5, False) is x
        assert dropout(x.half(), 0.5, True).dtype == torch.half


def test_a_torch_that_draws_otherwise_is_followed_with_a_warning(monkeypatch):
    monkeypatch.setattr(module, "_draws_as_torch", module._draws_as_torch.__wrapped__)
    monkeypatch.setattr(CpuBackend, "dropout_mask", lambda _, x, *__: torch.zeros_like(x))
    with pytest.warns(RuntimeWarning, match="has another dropout"):
        assert dropout(torch.ones(5000), 0.5, True).max() == 2


def test_threads_never_get_the_same_mask():
    x, masks = torch.ones(20_000), []

    def draw():
        masks.extend(dropout(x, 0.5, True)[:64].numpy().tobytes() for _ in range(100))

    threads = [threading.Thread(target=draw) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(masks)) == 200

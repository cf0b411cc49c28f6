import pytest
import torch

import tsengine as te
from tests.parity import by_reference
from tsengine.layers import Activate

DTYPES = [torch.float32, torch.float64]


def activate(name, x):
    rows = torch.nn.functional.pad(x, (0, -len(x) % 250)).view(-1, 1, 250)  # few tiles to interpret
    network = te.Network(1, [Activate(name)], channels=250, dtype=x.dtype)
    return network(rows).detach().flatten()[: len(x)]


def sweep(dtype):
    sizes = torch.logspace(-30, 3, 2000, dtype=dtype)
    return torch.cat([torch.linspace(-15, 15, 20001, dtype=dtype), sizes, -sizes])


@pytest.mark.parametrize("dtype", DTYPES)
def test_tanh_is_within_three_units_in_the_last_place(compiled, dtype):
    x = sweep(dtype)
    exact = x.double().tanh()
    assert ((activate("tanh", x) - exact).abs() <= 3 * torch.finfo(dtype).eps * exact.abs()).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_sigmoid_keeps_its_precision_in_the_tail(compiled, dtype):
    x = sweep(dtype)
    exact, info = x.double().sigmoid(), torch.finfo(dtype)
    # Rounding x itself would move the lower tail by |x| / 2 units.
    units = 3 + (-x).clamp(min=0) / 2
    assert ((activate("sigmoid", x) - exact).abs() <= units * info.eps * exact + info.tiny).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu", "leaky_relu"])
def test_a_gate_is_within_three_units_of_one(compiled, dtype, name):
    x = sweep(dtype)
    exact = by_reference(activate, name, x.double())
    assert ((activate(name, x) - exact).abs() <= 3 * torch.finfo(dtype).eps * x.abs()).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "low", "high"), [("tanh", -1, 1), ("sigmoid", 0, 1), ("relu", 0, torch.inf)]
)
def test_limits_are_exact_and_nan_stays(compiled, dtype, name, low, high):
    x = torch.tensor([-torch.inf, -1e30, -800, torch.inf, torch.nan], dtype=dtype)
    expected = torch.tensor([low, low, low, high, torch.nan], dtype=dtype)
    torch.testing.assert_close(activate(name, x), expected, rtol=0, atol=0, equal_nan=True)

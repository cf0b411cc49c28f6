import math

import pytest
import torch

import tsengine as te
from tests.oracle.network import FUNCTIONS, function
from tests.parity import by_reference
from tsengine.layers import Activate

DTYPES = [torch.float32, torch.float64]


def activate(name, x):
    rows = torch.nn.functional.pad(x, (0, -len(x) % 250)).view(-1, 1, 250)  # few tiles to interpret
    network = te.Network(1, [Activate(name)], channels=250, dtype=x.dtype)
    return network.requires_grad_(False)(rows).flatten()[: len(x)]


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


def whole_range(dtype, points):
    """Every binade, denormals, where exp overflows and underflows, and the special values."""
    info, integers = torch.finfo(dtype), torch.int32 if dtype == torch.float32 else torch.int64
    top = int(torch.tensor(info.max, dtype=dtype).view(integers))
    every_binade = (torch.arange(points) * (top // points)).to(integers).view(dtype)
    denormals = (2 ** torch.arange(-round(math.log2(info.eps)))).to(integers).view(dtype)
    edges = torch.tensor([info.max, info.tiny, info.tiny * info.eps], dtype=torch.float64)
    near = (edges.log().abs()[:, None] + torch.linspace(-1, 1, 101)).flatten().to(dtype)
    around_one = 1 + info.eps * torch.arange(-50, 50, dtype=dtype)
    special = torch.tensor([*edges.tolist(), 20, torch.inf, torch.nan], dtype=dtype)
    usual = torch.linspace(0, 40, points // 2 + 1, dtype=dtype)
    sizes = torch.cat([every_binade, denormals, near, around_one, special, usual])
    return torch.cat([sizes, -sizes])


def assert_within(got, exact, units, floor=0.0):
    """In units of the last place, with NaN and the infinities in the same places."""
    info, rounded = torch.finfo(got.dtype), exact.to(got.dtype)
    assert torch.equal(got.isnan(), exact.isnan())
    error = (got.double().clamp(-info.max, info.max) - exact.clamp(-info.max, info.max)).abs()
    allowed = units * info.eps * exact.abs().clamp(min=info.tiny, max=info.max) + floor
    assert not (wrong := error > allowed).any(), (got[wrong], exact[wrong])
    assert torch.equal(got[exact.isinf()], rounded[exact.isinf()])


UNITS = {"abs": 0, "trunc": 0, "square": 0.5, "sqrt": 1, "reciprocal": 1, "sin": 2, "cos": 2}
UNITS |= {"exp": 3, "log": 3, "elu": 3, "selu": 3, "softplus": 3}
each_function = pytest.mark.parametrize("name", UNITS)


def reduction_error(name, x):
    """Rounding ln(2) costs exp a unit for each 5 of x in float64, or each 40 in float32."""
    each = 5 if x.dtype == torch.float64 else 40
    return x.double().abs().clamp(max=750) / each if name in ("exp", "softplus") else 0


@each_function
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_function_over_its_whole_range(compiled, dtype, name):
    x = whole_range(dtype, compiled.size(8000, 1000))
    units = UNITS[name] + reduction_error(name, x)
    flushes = torch.finfo(dtype).tiny * (name == "softplus")  # as sigmoid does, in its tail
    assert_within(activate(name, x), function(name, FUNCTIONS)(x.double()), units, flushes)


@each_function
@pytest.mark.parametrize("dtype", DTYPES)
def test_its_derivative_over_its_whole_range(compiled, dtype, name):
    x = whole_range(dtype, compiled.size(8000, 1000))
    x = x[~x.isnan()].requires_grad_()
    wide = x.detach().double().requires_grad_()
    (exact,) = torch.autograd.grad(function(name, FUNCTIONS)(wide).sum(), wide)
    (got,) = torch.autograd.grad(activate(name, x).sum(), x)
    # ELU's comes from its output, and is exact only beside one.
    floor = 3 * torch.finfo(dtype).eps if "elu" in name else torch.finfo(dtype).tiny
    assert_within(got, exact, 4 + reduction_error(name, x.detach()), floor)

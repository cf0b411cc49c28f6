"""The ops in a region agree with torch at ties, at kinks, at infinities and at NaN."""

import math
from functools import partial

import pytest
import torch
from torch.nn import functional

from tests.nn.witness import kernels
from tsengine.nn.compiler import backend, exact_ops

UNARY = "relu tanh sigmoid silu selu leaky_relu gelu elu celu softplus mish glu normalize"
METHODS = "neg abs sqrt rsqrt reciprocal exp log sin cos square"
REDUCTIONS = "sum mean amax amin var std softmax log_softmax"
WEIGHT = torch.tensor([[[1.0, 0.0, -2.0]] * 2] * 3, dtype=torch.float64)
OPS = {
    **{name: getattr(functional, name) for name in UNARY.split()},
    **{name: getattr(torch, name) for name in METHODS.split()},
    **{name: partial(getattr(torch, name), dim=2) for name in REDUCTIONS.split()},
    **{f"power {n}": lambda x, n=n: x**n for n in (-1, 0.5, 1, 2, 3, 4)},
    "arithmetic": lambda x: (2 - x) * x.flip(1) / x.flip(2) + x * 0,
    "addcmul": lambda x: x.addcmul(x, x.flip(1), value=2).addcdiv(x, x.flip(2)),
    "clamp": lambda x: x.clamp(-1, 1),
    "lower limit": lambda x: x.clamp_min(0),
    "prelu": lambda x: functional.prelu(x, WEIGHT[0, :, 2]),
    "max": lambda x: x.max(1)[0] + x.max(2, keepdim=True)[0].sum(1),
    "max pool": lambda x: functional.max_pool1d(x, 3, 2, 1),
    "adaptive max pool": lambda x: functional.adaptive_max_pool1d(x, 2),
    "average pool": lambda x: functional.avg_pool1d(x, 3, 2, 1, count_include_pad=False),
    "convolution": lambda x: functional.conv1d(x, WEIGHT, padding=2, dilation=2),
    "transposed convolution": lambda x: functional.conv_transpose1d(x, WEIGHT[:2], stride=2),
    "interpolation": lambda x: functional.interpolate(x, 9, mode="linear", align_corners=True),
    "halving": lambda x: functional.interpolate(x, 2, mode="linear"),
    "same size": lambda x: functional.interpolate(x, 4, mode="linear"),
    "padding": lambda x: functional.pad(x, (1, 2), "reflect") + functional.pad(x, (3, 0), value=2),
    "mask": lambda x: x.masked_fill(torch.arange(4) > 1, -math.inf).softmax(2),
    "attention": lambda x: functional.scaled_dot_product_attention(x, x.flip(1), x, None, 1e-15),
    "layer norm": lambda x: functional.layer_norm(x, (4,)),
    "group norm": lambda x: functional.group_norm(x, 2),
    "product": lambda x: x @ x.mT,
}


def every_op(inputs):
    return [op(x) for op, x in zip(OPS.values(), inputs, strict=True)]


def results(function, x):
    inputs = [x.clone().requires_grad_() for _ in OPS]
    outputs = function(inputs)
    dys = [torch.arange(1, y.numel() + 1).view(y.shape).to(y) for y in outputs]
    gradients = torch.autograd.grad(outputs, inputs, dys)
    return dict(zip(OPS, zip(outputs, gradients, strict=True), strict=True))


def picks_of(*values):
    return torch.tensor(values, dtype=torch.float64)[torch.randint(len(values), (200, 2, 4))]


def differing(x, compared):
    with kernels() as seen:
        got = results(torch.compile(every_op, backend=backend), x)
    clamps = 0 if exact_ops._CLAMP_HAS_A_GRADIENT_AT_ITS_LIMIT else 3  # with `normalize`
    assert seen == ["region"] * (len(OPS) - clamps)
    return [
        name
        for name, expected in results(every_op, x).items()
        if not all(
            a.allclose(b, 1e-9, 1e-9, equal_nan=True)
            for a, b in zip(got[name][:compared], expected[:compared], strict=True)
        )
    ]


@pytest.mark.usefixtures("forced")
def test_outputs_and_gradients_at_ties_and_kinks():
    assert differing(picks_of(-1, 0, 1, 30), compared=2) == []


@pytest.mark.usefixtures("forced")
def test_outputs_at_infinities_and_nan():
    assert differing(picks_of(-math.inf, math.inf, math.nan, *range(-3, 9)), compared=1) == []

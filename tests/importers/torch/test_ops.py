"""Each op against torch, in values and gradients, on an input of [batch, 6, 4]."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.importers.agreement import imported
from tests.importers.forecasters import Custom, trained_norm

CAUSAL = torch.ones(6, 6, dtype=torch.bool).triu(1)


def written_in_place(x):
    y = x.new_zeros(len(x), 8, 4)
    y[:, 2:] = x
    newest = y[:, -2:]
    y[:, :, 0] += x[:, :1, 1]
    y[:, [0, 3]] = x[:, :2]
    newest.neg_()
    y[y < -1] = 0.5
    return y


def without_gradient(x):
    with torch.no_grad():
        level = x.mean(1, keepdim=True)
    return x * level + x.data.sin() + x[:, -1:].detach()


FUNCTIONS = {
    "activations": lambda x: F.elu(x, 0.5) + F.selu(x) + F.celu(x, 2) + F.mish(x) + F.softsign(x),
    "soft": lambda x: F.glu(F.softplus(x) + F.softplus(x, 2, 1) + F.logsigmoid(x)),
    "hard": lambda x: F.relu6(4 * x) + F.hardswish(x) + F.threshold(x, 1, 2) + F.softshrink(x),
    "powers": lambda x: x**2 + x**3 + 2**x + (x.abs() + 1) ** -1.5 + (x.square() + 1) ** 0.3,
    "logarithms": lambda x: x.abs().log1p() + x.abs().log10() + x.asinh() + (x * x + 1).rsqrt(),
    "waves": lambda x: x.sin() * x.cos() + x.tanh().expm1() + x.tanh().sinh() - x.sigmoid().cosh(),
    "rounding": lambda x: x.floor() + x.ceil() * x.sign() + x % 0.75 + x.long() + (1 - x) / 3,
    "fused arithmetic": lambda x: x.addcmul(x, x.flip(1), value=2).lerp(x, 0.2).sub(x, alpha=3),
    "clamps": lambda x: x.clamp(-1, 0.5) + x.clamp(max=x[:, :1] + 0.1) + x.maximum(x.flip(2)),
    "where": lambda x: torch.where((x > 0) & ~(x >= 1), x, 2 * x) + x.masked_fill(x < 0, 3),
    "NaN": lambda x: x.where(x.isfinite(), 0) + x.nan_to_num() + x.isnan(),
    "constant masks": lambda x: (x @ x.mT).masked_fill(CAUSAL, -math.inf).softmax(-1).tril(-1),
    "moments": lambda x: (
        (x - x.mean(1, True)) / x.std(1, keepdim=True) + x.var((1, 2), False, True)
    ),
    "both moments": lambda x: torch.cat([*torch.var_mean(x, 1), *torch.std_mean(x, 2)], 1),
    "extremes": lambda x: torch.cat([x.amax(2), x.amin(1), x.max(1)[0], x.min(2).values], 1),
    "norms": lambda x: F.normalize(x, dim=1) + x.norm(1, 2, True) + x.logsumexp(1, True),
    "softmax": lambda x: x.softmax(1) + x.log_softmax(2) * (x > 1).any(1, True),
    "cumsum and diff": lambda x: x.cumsum(1).diff(dim=2),
    "roll and index": lambda x: x.roll(2, 1)[:, [5, 0, 0]].index_select(2, torch.tensor([3, 1])),
    "gather": lambda x: x.gather(2, torch.tensor([2, 0]).expand(len(x), 6, 2)),
    "repeats": lambda x: x.repeat(1, 2, 1) + x.repeat_interleave(2, 1),
    "an empty part": lambda x: torch.cat(x.split([2, 0, 4], 1)[::-1], 1).exp(),
    "patches": lambda x: x.unfold(1, 3, 2).sum(-1),
    "pads": lambda x: sum(
        F.pad(x.mT, (2, 1), mode).mT for mode in ("reflect", "replicate", "circular")
    ),
    "medians": lambda x: x.median(1, keepdim=True).values * x[..., :3].median(2, True)[0],
    "a median of ties": lambda x: x.floor().median(1).values,
    "a pad of ones": lambda x: F.pad(x, (1, 0, 0, 2), value=1).exp().clamp(max=5),
    "einsum": lambda x: torch.einsum("btc,bsc->bts", x, x.tanh()),
    "an outer product": lambda x: x[:, :, :1] * x[:, -1:, :],
    "linear interpolation": lambda x: F.interpolate(x.mT, 9, mode="linear"),
    "nearest interpolation": lambda x: F.interpolate(x.mT, scale_factor=2),
    "a filter by FFT": lambda x: torch.fft.irfft(torch.fft.rfft(x, dim=1)[:, :3] * 2j, 8, dim=1),
    "autocorrelation": lambda x: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(x).conj()),
    "a spectrum": lambda x: torch.fft.rfft(x, dim=1)[:, 1:3].abs(),
    "pools of two axes": lambda x: F.max_pool2d(x, 2, 1, 1) + F.avg_pool2d(x, 2, 1, 1),
    "causal attention": lambda x: F.scaled_dot_product_attention(x, x.cos(), x, is_causal=True),
    "masked attention": lambda x: F.scaled_dot_product_attention(x, x, x, ~CAUSAL, scale=0.3),
    "writes in place": written_in_place,
    "stopped gradients": without_gradient,
}

#: These take [batch, 6 channels, 4 steps], unless they work on the last axis.
MODULES = {
    "PReLU": lambda: nn.PReLU(6),
    "LayerNorm": lambda: nn.LayerNorm(4),
    "LayerNorm of two axes": lambda: nn.LayerNorm((6, 4), bias=False),
    "RMSNorm": lambda: nn.RMSNorm(4, 1e-6),
    "GroupNorm": lambda: nn.GroupNorm(2, 6),
    "InstanceNorm": lambda: nn.InstanceNorm1d(6, affine=True),
    "BatchNorm": lambda: trained_norm(6),
    "grouped": lambda: nn.Conv1d(6, 4, 2, groups=2),
    "depthwise": lambda: nn.Sequential(nn.Conv1d(6, 20, 1), nn.Conv1d(20, 40, 3, 1, 1, groups=20)),
    "circular": lambda: nn.Conv1d(6, 2, 3, padding=1, padding_mode="circular"),
    "transposed": lambda: nn.ConvTranspose1d(6, 4, 3, 2, 1, 1, groups=2, dilation=2),
    "Conv2d": lambda: nn.Sequential(nn.Unflatten(1, (2, 3)), nn.Conv2d(2, 3, 2, (1, 2), 1)),
    "Conv2d of whole rows": lambda: nn.Sequential(nn.Unflatten(1, (1, 6)), nn.Conv2d(1, 3, (2, 4))),
    "dilated max pool": lambda: nn.MaxPool1d(2, 1, 1, dilation=2),
    "uneven averages": lambda: nn.AvgPool1d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "adaptive pools": lambda: nn.Sequential(nn.AdaptiveAvgPool1d(3), nn.AdaptiveMaxPool1d(2)),
    "encoder": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(4, 2, 5, batch_first=True), 2
    ),
    "time-major attention": lambda: Custom(
        lambda m, x: m.attend(*[x.transpose(0, 1)] * 3, attn_mask=CAUSAL)[0].transpose(0, 1),
        attend=nn.MultiheadAttention(4, 2),
    ),
    "decoder with learned queries": lambda: Custom(
        lambda m, x: m.decode(m.queries.expand(len(x), -1, -1), x),
        decode=nn.TransformerDecoderLayer(4, 2, 5, batch_first=True, norm_first=True),
        queries=nn.Parameter(torch.empty(3, 4)),
    ),
    "bidirectional": lambda: Custom(
        lambda m, x: torch.cat([(y := m.rnn(x))[0], *(s.permute(1, 2, 0) for s in y[1])], 1),
        rnn=nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True),
    ),
    "projected": lambda: Custom(
        lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(4, 3, batch_first=True, proj_size=2)
    ),
    "a matrix for each channel": lambda: Custom(
        lambda m, x: torch.einsum("btc,cth->bhc", x, m.w), w=nn.Parameter(torch.empty(4, 6, 2))
    ),
    "a learned mixture of steps": lambda: Custom(
        lambda m, x: m.w.softmax(1) @ x, w=nn.Parameter(torch.empty(3, 6))
    ),
    "bilinear": lambda: Custom(lambda m, x: m.fc(x, x[..., :2]), fc=nn.Bilinear(4, 2, 3)),
    "learned positions": lambda: Custom(
        lambda m, x: x + m.table(torch.arange(6)), table=nn.Embedding(50, 4)
    ),
}


def flattened(module, x):
    return module(x).flatten(1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    imported(Custom(lambda m, x: FUNCTIONS[name](x)), (6, 4), call=flattened, layout="BTC")


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", MODULES)
def test_modules(name):
    module = MODULES[name]()
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.5)
    imported(module, (6, 4), call=flattened, layout="BTC")

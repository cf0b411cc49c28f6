"""Forecasters that convolve and pool, written in many ways."""

import warnings

import torch
import torch.nn.functional as F
from torch import nn

from tests.importers.forecasters import Case, Custom, lstm


def chomp(steps):
    return Custom(lambda m, x: x[:, :, :-steps].contiguous())


def hooked_weight_norm(module):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return nn.utils.weight_norm(module)


def padded_before_transposing(m, x):
    x = m.conv(F.pad(x, (0, 0, 4, 0)).transpose(1, 2))
    return m.fc(torch.max(x * torch.sigmoid(x), dim=2)[0])


def pooled_then_lstm(m, x):
    x = F.max_pool1d(F.leaky_relu(m.conv(x.mT)), 2)
    return m.fc(m.rnn(x.mT)[0].amax(1))


def cases():
    linear, conv, chain = nn.Linear, nn.Conv1d, nn.Sequential
    return {
        "max pools": Case(
            chain(
                *(conv(1, 3, 2, padding="same"), nn.MaxPool1d(2), nn.ReLU(), conv(3, 4, 2)),
                *(nn.LeakyReLU(0.2, True), nn.AdaptiveMaxPool1d(1), nn.Flatten(), linear(4, 1)),
            ),
            (4, 1, 8),
            "Conv1d MaxPool Activate Conv1d Activate MaxPool Last Dense",
            found="BCT",
        ),
        "chomped convolutions with weight norm": Case(
            Custom(
                lambda m, x: m.fc(m.blocks(x)[:, :, -1]),
                blocks=chain(
                    *(hooked_weight_norm(conv(2, 3, 3, padding=2)), chomp(2), nn.ReLU(True)),
                    nn.utils.parametrizations.weight_norm(conv(3, 3, 3, padding=4, dilation=2)),
                    *(nn.GELU(), chomp(4), nn.Dropout(0.2)),
                ),
                fc=linear(3, 2),
            ),
            (4, 2, 8),
            "Conv1d Conv1d Last Dense",
            found="BCT",
        ),
        "ConstantPad1d and strides": Case(
            chain(
                *(nn.ConstantPad1d((2, 0), 0), conv(1, 2, 3, stride=2), nn.GELU("tanh")),
                *(nn.AvgPool1d(3, 1, 1), nn.Flatten(), linear(10, 3), nn.SiLU(), linear(3, 1)),
            ),
            (4, 1, 9),
            "Conv1d AvgPool Flatten Dense Dense",
            found="BCT",
        ),
        "F.pad, SiLU written out, and max": Case(
            Custom(padded_before_transposing, conv=conv(2, 3, 3, dilation=2), fc=linear(3, 2)),
            (4, 6, 2),
            "Conv1d MaxPool Last Dense",
        ),
        "CNN, max pool, LSTM and amax": Case(
            Custom(pooled_then_lstm, conv=conv(1, 3, 3), rnn=lstm(3), fc=linear(4, 1)),
            (4, 8, 1),
            "Conv1d MaxPool LSTM Reduce Dense",
        ),
        "lags as the channels of a convolution": Case(
            chain(conv(6, 5, 1), nn.ReLU(), nn.Flatten(), linear(5, 1)),
            (4, 6, 1),
            "Flatten Dense Dense",
        ),
    }

"""Forecasters written in many ways. Each case is a module, an example's shape, and its layers."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn


class Custom(nn.Module):
    """A module whose `forward` is `function(self, x)`, with `parts` for attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


class Case(NamedTuple):
    module: nn.Module
    shape: tuple[int, ...]
    kinds: str | None
    layout: str | None = None  # given to the importer
    found: str | None = None  # the module's true layout, where that is neither "BT" nor "BTC"
    roles: list[str] | None = None


#: The gain and the shift are computed from the module's own tensors.
BATCH_NORM = "Weight Weight Add Activate Weight Divide Weight Multiply Weight Subtract Multiply Add"


def trained_norm(features):
    norm = nn.BatchNorm1d(features)
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(tensor)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    return norm


def lstm(inputs=1, units=4, **options):
    return nn.LSTM(inputs, units, batch_first=True, **options)


def gru(inputs=1, units=4, **options):
    return nn.GRU(inputs, units, batch_first=True, **options)


def last_step(m, x):
    return m.fc(m.rnn(x)[0][:, -1])


def explicit_zero_states(m, x):
    m.rnn.flatten_parameters()
    h = torch.zeros(2, x.size(0), 4).requires_grad_().to(x.device)
    out, _ = m.rnn(x, (h.detach(), x.new_zeros(2, len(x), 4)))
    return m.fc(out[:, -1, :])


def relu_on_final_state(m, x):
    _, (h, _) = m.rnn(x.view(len(x), -1, 1))
    return m.fc(F.relu(h.view(-1, 4))).squeeze()


def steps_folded_into_the_batch(m, x):
    out, state = m.rnn(x)
    return m.fc(out.contiguous().view(-1, 4)).view(len(x), -1, 2)[:, -1], state


def functional_cnn(m, x):
    x = F.conv1d(x[:, None], m.kernel, padding="same").relu_()
    return F.linear(F.avg_pool1d(x, 2).view(x.size(0), -1), m.weight)


def cnn_then_lstm(m, x):
    x = torch.tanh(m.conv(x.permute(0, 2, 1)))
    return m.fc(m.rnn(x.permute(2, 0, 1))[0][-1])


def residual_in_place(m, x):
    y = last_step(m, x)
    y += x[:, -1, 1:2]
    return y


def scales_inside(m, x):
    return last_step(m, (x - m.center) / 4) * 4 + m.center


def parameter(*shape):
    return nn.Parameter(torch.randn(shape) / 3)


def cases():
    linear, conv, chain = nn.Linear, nn.Conv1d, nn.Sequential
    return {
        "MLP without biases": Case(
            chain(linear(6, 5, bias=False), nn.Tanh(), linear(5, 1, bias=False), nn.Sigmoid()),
            (4, 6),
            "Flatten Dense Dense",
        ),
        "multivariate MLP of several steps": Case(
            chain(nn.Flatten(), linear(10, 6), nn.ReLU(True), nn.Unflatten(1, (3, 2))),
            (1, 5, 2),
            "Flatten Dense",
        ),
        "bare matrices in float64": Case(
            Custom(
                lambda m, x: (x @ m.w + m.b).relu() @ m.v,
                w=parameter(6, 5),
                b=parameter(5),
                v=parameter(5),
            ).double(),
            (4, 6),
            "Flatten Dense Dense",
        ),
        "MLP on one channel first": Case(
            chain(linear(6, 3), nn.ReLU(), linear(3, 1)),
            (4, 1, 6),
            "Flatten Dense Dense",
            found="BCT",
        ),
        "dropout and batch norm on both sides": Case(
            chain(
                *(trained_norm(6), linear(6, 5), trained_norm(5), nn.ReLU()),
                *(trained_norm(5), nn.Dropout(0.5), linear(5, 2)),
            ),
            (4, 6),
            None,
        ),
        "CNN with all axes of one size": Case(
            chain(conv(3, 3, 1), nn.Sigmoid(), nn.Flatten(), linear(9, 3)),
            (3, 3, 3),
            "Conv1d Flatten Dense",
            found="BCT",
        ),
        "CNN with batch norm and a global pool": Case(
            chain(
                *(conv(2, 4, 3, bias=False), trained_norm(4), nn.ReLU(), trained_norm(4)),
                *(conv(4, 3, 3, padding=1), nn.AdaptiveAvgPool1d(1), nn.Flatten(), linear(3, 2)),
            ),
            (4, 2, 8),
            None,
            found="BCT",
        ),
        "batch norm before a flatten": Case(
            chain(conv(1, 2, 3), nn.ReLU(), trained_norm(2), nn.Flatten(), linear(8, 1)),
            (4, 1, 6),
            f"Conv1d {BATCH_NORM} Flatten Dense",
            found="BCT",
        ),
        "pools out of the usual order": Case(
            chain(nn.AvgPool1d(2), conv(1, 2, 3), nn.AvgPool1d(2), nn.ReLU(), conv(2, 1, 2)),
            (4, 1, 12),
            "AvgPool Conv1d Activate Conv1d Last",
            found="BCT",
        ),
        "functional CNN": Case(
            Custom(functional_cnn, kernel=parameter(2, 1, 3), weight=parameter(1, 6)),
            (4, 6),
            "Conv1d Flatten Dense",
        ),
        "weight norm": Case(
            chain(nn.utils.parametrizations.weight_norm(linear(6, 2))), (4, 6), "Flatten Dense"
        ),
        "CNN then time-major LSTM": Case(
            Custom(cnn_then_lstm, conv=conv(2, 3, 2), rnn=nn.LSTM(3, 4), fc=linear(4, 2)),
            (4, 6, 2),
            "Conv1d LSTM Last Dense",
        ),
        "explicit zero states": Case(
            Custom(explicit_zero_states, rnn=lstm(num_layers=2, dropout=0.3), fc=linear(4, 1)),
            (4, 6, 1),
            "LSTM LSTM Last Dense",
        ),
        "h_n[-1]": Case(
            Custom(
                lambda m, x: m.fc(m.rnn(x)[1][-1]),
                rnn=gru(2, num_layers=3, bias=False),
                fc=linear(4, 2),
            ),
            (4, 6, 2),
            "GRU GRU GRU Last Dense",
        ),
        "h_n[0], which leaves a layer unused": Case(
            Custom(lambda m, x: m.fc(m.rnn(x)[1][0]), rnn=gru(num_layers=2), fc=linear(4, 1)),
            (4, 6, 1),
            "GRU Last Dense",
        ),
        "ReLU on the final state, and a bare squeeze": Case(
            Custom(relu_on_final_state, rnn=lstm(), fc=linear(4, 1)),
            (1, 6),
            "LSTM Last Activate Dense",
        ),
        "steps folded into the batch, and a returned state": Case(
            Custom(steps_folded_into_the_batch, rnn=gru(), fc=linear(4, 2)),
            (4, 6, 1),
            "GRU Last Dense",
        ),
        "time first": Case(
            Custom(lambda m, x: m.fc(m.rnn(x)[0][-1]), rnn=nn.RNN(2, 4), fc=linear(4, 2)),
            (6, 4, 2),
            "RNN Last Dense",
            layout="TBC",
        ),
        "time first, with an output at each step": Case(
            Custom(lambda m, x: m.fc(m.rnn(x)[0]), rnn=nn.GRU(2, 4), fc=linear(4, 2)),
            (6, 4, 2),
            "GRU Dense",
            layout="TBC",
        ),
        "projection, recurrence and mean": Case(
            Custom(
                lambda m, x: m.fc(m.rnn(m.embed(x))[0].mean(1)),
                embed=linear(1, 3),
                rnn=gru(3),
                fc=linear(4, 1),
            ),
            (4, 6, 1),
            "Dense GRU Mean Dense",
        ),
        "all states flattened": Case(
            Custom(lambda m, x: m.fc(m.rnn(x)[0].reshape(len(x), -1)), rnn=gru(), fc=linear(24, 3)),
            (4, 6, 1),
            "GRU Flatten Dense",
        ),
        "scaling inside": Case(
            Custom(scales_inside, rnn=gru(2), fc=linear(4, 2), center=torch.tensor([1.0, -2.0])),
            (4, 6, 2),
            "Weight Subtract Weight Divide GRU Last Dense Weight Multiply Weight Add",
        ),
        "residual on several steps": Case(
            Custom(lambda m, x: x[:, -1:] + m.fc(x), fc=linear(6, 3)),
            (4, 6),
            "Flatten Dense Last Add",
        ),
        "seasonal residual": Case(
            Custom(lambda m, x: m.fc(x) + x[:, -4:-2], fc=linear(6, 2)),
            (4, 6),
            "Flatten Dense Slice Flatten Add",
        ),
        "residual on one of three channels": Case(
            Custom(residual_in_place, rnn=lstm(3), fc=linear(4, 1)),
            (4, 6, 3),
            "LSTM Last Dense Last Slice Add",
            roles=["past", "target", "past"],
        ),
        "linear highway": Case(
            Custom(
                lambda m, x: m.highway(x.flatten(1)) + last_step(m, x),
                highway=linear(12, 2),
                rnn=gru(2),
                fc=linear(4, 2),
            ),
            (4, 6, 2),
            "Flatten Dense GRU Last Dense Add",
        ),
    }
